snapshots:
  - name: customer_versions
    relation: source('raw', 'customers')
    config: { strategy: check, check_cols: all, unique_key: id, hard_deletes: invalidate }
