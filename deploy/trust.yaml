# What submitted eval files may do on a worker. See docs/security.md.
commands: []
secrets: {}
