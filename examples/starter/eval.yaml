# yaml-language-server: $schema=eval.schema.json
name: first-eval

agents:
  # provider:model. Its key comes from ANTHROPIC_API_KEY, in the environment or in .env.
  - anthropic:claude-haiku-4-5

servers:
  - id: my-server
    transport: http
    url: http://localhost:3000/mcp
    # auth: { type: bearer, env: MY_SERVER_TOKEN }
  # A server that is a command:
  # - id: files
  #   transport: stdio
  #   command: npx
  #   args: [-y, "@modelcontextprotocol/server-filesystem", "."]

scenarios:
  - id: uses-a-tool
    servers: [my-server]
    prompt: Use one read-only tool, and tell me in one sentence what it returned.
    eval:
      tool_constraints:
        # required_tools: [the_tool_that_it_should_use]
        no_tool_errors: true
        max_calls: 5
      response_assertions:
        - type: length_min
          value: 20
        # To check a figure, use `number`. `contains` would also find 42 in 142.
        # - type: number
        #   value: 42
        #   tolerance: 0.01
