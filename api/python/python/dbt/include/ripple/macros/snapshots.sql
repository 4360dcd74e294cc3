{# dbt's own strategies find the changes. Where another database would run a MERGE, one query gives the table's new state. #}

{% materialization snapshot, adapter='ripple' %}
  {% set stored = load_relation(this) %}
  {% if stored and not stored.is_table %}
    {% do exceptions.relation_wrong_type(stored, 'table') %}
  {% endif %}
  {% do ripple_before_write() %}
  {% set find_strategy = strategy_dispatch(config.get('strategy')) %}
  {% set strategy = find_strategy(model, 'snapshotted_data', 'source_data', model.config, stored is not none) %}
  {% set state = ripple_next_snapshot(strategy, stored) if stored else build_snapshot_table(strategy, sql) %}
  {% do write(state) %}
  {{ return(ripple_after_write(adapter.run_snapshot(model, state), 'table')) }}
{% endmaterialization %}

{% macro ripple_next_snapshot(strategy, stored) %}
  {% set names = config.get('snapshot_table_column_names') or get_snapshot_table_column_names() %}
  {% do adapter.assert_valid_snapshot_target_given_strategy(stored, names, strategy) %}
  {% set current = config.get('dbt_valid_to_current') or 'null' %}
  with dbt_changes as (
    {{ snapshot_staging_table(strategy, sql, stored) }}
  ),
  dbt_ended as (
    select {{ names.dbt_scd_id }} as dbt_ended_id, min({{ names.dbt_valid_to }}) as dbt_ended_at
    from dbt_changes
    where dbt_change_type in ('update', 'delete')
    group by all
  )
  select dbt_stored.* replace (coalesce(dbt_ended_at, {{ names.dbt_valid_to }}) as {{ names.dbt_valid_to }})
  from {{ stored }} as dbt_stored
  left join dbt_ended
    on dbt_ended_id = {{ names.dbt_scd_id }}
    and ({{ names.dbt_valid_to }} is null or {{ names.dbt_valid_to }} = {{ current }})
  union all by name
  select * exclude (
    dbt_change_type
    {%- if strategy.unique_key | is_list %}
      {%- for _ in strategy.unique_key %}, dbt_unique_key_{{ loop.index }}{% endfor %}
    {%- else %}, dbt_unique_key{% endif %}
  )
  from dbt_changes
  where dbt_change_type = 'insert'
{% endmacro %}
