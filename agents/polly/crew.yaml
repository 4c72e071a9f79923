name: crew
description: Binds Polly and everyone whom she sends a task to.

rules:
  - id: no-merge
    on: tool_call
    when: runs("gh pr merge")
    verdict: deny
    reason: A person merges.

  - id: task-branches
    use: github_policy
    with:
      write_repos: ["*/*"]
      write_branches: ["omni/*"]
      graphql_mutations: [createPullRequest]    # Other mutations could approve or close a pull request.

  - id: purpose
    use: headless_subagent_purpose_guard

  - id: tasks
    use: spawn_bounds
    with: {max_dispatches_per_turn: 40}

  - id: budget
    use: cost_budget
    with: {max_cost_usd: 50, ask_thresholds_usd: [20]}
