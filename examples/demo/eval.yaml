# The suite that `evalfarm demo` runs. It needs no key: the models are scripted, and the MCP server
# is a small public library. Both come with evalfarm. Copy this file to start a suite of your own.
name: Library demo

# Real agents are noisy, so each case runs several times for each agent. Each time is a job.
repeats: 3

agents:
  # `local` is any OpenAI-compatible server at LOCAL_LLM_URL. For a hosted model, write for example
  # `provider: anthropic` with its `model`, and set ANTHROPIC_API_KEY.
  - id: scripted-careful
    provider: local
    model: scripted-careful
    # US dollars for a million tokens. Well-known models need none.
    price: {input: 0, output: 0}
  # This one skips a look-up for some members, so that the demo has failures to show.
  - id: scripted-hasty
    provider: local
    model: scripted-hasty
    price: {input: 0, output: 0}

# Grades `agent_assertions`. It is an agent's id, or `provider:model` for short.
judge: scripted-careful

servers:
  # `${NAME}` is read from the environment. A server can also be a `command` with `transport: stdio`.
  - id: library
    transport: http
    url: ${DEMO_SERVER_URL}

scenarios:
  # Each row of the dataset makes one case, and its columns fill {{name}} in the prompt and the checks.
  - id: late-fee
    servers: [library]
    dataset: members.csv
    prompt: How much does member {{member}} owe in late fees?
    eval:
      # These tools must be called in this order. Others may come between them.
      tool_sequence: [get_loan, get_book]
      tool_constraints:
        forbidden_tools: [renew_loan]
        no_tool_errors: true
      response_assertions:
        # Some number in the answer is this one. `contains` would also find 80 in 180.
        - type: number
          value: "{{cents}}"
    # Keeps a value from the answer for the results. It never changes the verdict.
    extract:
      - name: cents
        from: final_text
        regex: (?<value>\d+) cents

  # Rows can be written in place, too.
  - id: author
    servers: [library]
    dataset:
      - {id: persuasion, title: Persuasion, author: Jane Austen}
      - {id: middlemarch, title: Middlemarch, author: George Eliot}
      - {id: frankenstein, title: Frankenstein, author: Mary Shelley}
    prompt: Who wrote "{{title}}"?
    eval:
      tool_constraints:
        required_tools: [search_catalogue]
      # Checks what the agent sent to a tool.
      tool_input_assertions:
        - tool: search_catalogue
          type: contains
          value: "{{title}}"
      # A real judge reads the criterion. The scripted one only looks for the phrases in quotes.
      agent_assertions:
        - label: Names the author
          prompt: The answer says that the author is "{{author}}".
