default:
  target: dev
  outputs:
    dev:
      type: ripple
      root: ./catchment
      schema: analytics
      threads: 4
