name: guard
state: {tainted: false}
rules:
  - {id: taint, on: tool_call, when: 'runs("uname")', set: {tainted: true}}
  - {id: after-taint, on: tool_call, when: 'state.tainted && runs("whoami")', verdict: deny, reason: Tainted.}
  - {id: careful, on: tool_call, when: 'runs("touch")', verdict: ask, reason: Look.}
  - {id: budget, use: cost_budget, with: {max_cost_usd: 5}}
