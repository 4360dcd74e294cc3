name: shop
profile: shop
flags:
  send_anonymous_usage_stats: false
models:
  shop:
    +materialized: table
    +persist_docs: { relation: true, columns: true }
seeds:
  shop:
    rates:
      +column_types: { rate: "decimal(4,2)", code: varchar }
