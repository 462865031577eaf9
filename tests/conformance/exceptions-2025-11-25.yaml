client:
  # evalfarm does not advertise elicitation: no person is there to answer during a job.
  - elicitation-sep1034-client-defaults
