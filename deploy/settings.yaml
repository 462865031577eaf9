# Limits and prices. With none set, limits are learnt from the providers. See docs/quota.md.
limits: []
prices: {}
