spec_version: 1
name: fixer
prompt: Fix things.
executor: {harness: openai-agents, model: gpt-5.5}
policy_sets: [guard]
tools: {agents: [helper]}
os_env: {sandbox: {write_paths: [.]}}
