# Save as .github/workflows/evals.yaml. It tests each pull request's own build of an MCP server.
name: evals

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  evals:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    # An image built from deploy/Dockerfile.
    container:
      image: ${{ vars.EVALFARM_IMAGE }}
      options: --user root
    env:
      # To run on the runner itself, give a provider's key in place of these two.
      EVALFARM_URL: ${{ vars.EVALFARM_URL }}
      EVALFARM_TOKEN: ${{ secrets.EVALFARM_TOKEN }}
      # Where this commit's server is deployed. The farm's workers must be able to reach it.
      SERVER_URL: ${{ vars.PREVIEW_URL }}/${{ github.sha }}/mcp
    steps:
      - uses: actions/checkout@v4
      - name: Run the evals
        # With exec, the signal of a cancelled job reaches evalfarm, which cancels the run.
        run: >-
          exec evalfarm run -c evals
          --server-url "my-server=$SERVER_URL"
          --supersede "$GITHUB_REPOSITORY/$GITHUB_REF"
          --idempotency-key "$GITHUB_RUN_ID/$GITHUB_RUN_ATTEMPT"
          --baseline main --deadline 25m --budget-usd 5
          --junit results/junit.xml --runs-dir results
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: evals
          path: results
