spec_version: 1
name: helper
prompt: Check things.
executor: {harness: openai-agents, model: gpt-5.5}
