sources:
  - name: raw
    database: warehouse
    config:
      freshness: { error_after: { count: 1, period: day } }
    tables:
      - name: orders
        config: { loaded_at_field: ordered_at }
      - name: customers

models:
  - name: orders
    description: 'Each order, with its "tax".'
    columns:
      - name: order_id
        description: The key.
        data_tests: [unique, not_null]
      - name: customer_id
        data_tests:
          - relationships:
              arguments: { to: "source('raw', 'customers')", field: id }
              config: { severity: warn }
  - name: stg_orders
    columns:
      - name: order_id
        data_tests:
          - relationships:
              arguments: { to: "ref('orders')", field: order_id }

unit_tests:
  - name: tax_follows_the_rate
    model: orders
    overrides: { macros: { is_incremental: false } }
    given:
      - input: ref('stg_orders')
        rows: [{ order_id: 1, customer_id: 7, amount: 50, status: paid }]
      - input: ref('taxed_customers')
        format: sql
        rows: select 7 as customer_id, 'A' as name, 0.1 as rate
    expect:
      rows: [{ order_id: 1, tax: 5, status: paid }]
