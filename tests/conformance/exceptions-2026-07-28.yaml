client:
  # Its server goes on only after an elicitation, which evalfarm does not advertise.
  - sep-2322-client-request-state
