{# These replace the macros of dbt-duckdb that need its own adapter. Its macros for plain SQL are used as they are. #}

{% macro run_hooks(hooks, inside_transaction=true) %}
  {% for hook in hooks if hook.transaction == inside_transaction %}
    {% do adapter.execute(render(hook.sql)) %}
  {% endfor %}
{% endmacro %}

{% macro create_table_as(temporary, relation, compiled_code, language='sql') -%}
  ripple {{ 'temporary' if temporary else 'table' }} {{ ripple_name(relation) }} as {{ compiled_code }}
{%- endmacro %}

{% macro ripple__create_view_as(relation, sql) -%}
  ripple view {{ ripple_name(relation) }} as {{ sql }}
{%- endmacro %}

{% macro ripple_name(relation) -%}
  {{ adapter.quote(relation.schema or target.schema) }}.{{ adapter.quote(relation.identifier) }}
{%- endmacro %}

{% macro ripple__make_temp_relation(base_relation, suffix) %}
  {{ return(default__make_temp_relation(base_relation, suffix)) }}
{% endmacro %}

{% macro ripple__get_empty_subquery_sql(select_sql, select_sql_header=none) %}
  {{ return(default__get_empty_subquery_sql(select_sql, select_sql_header)) }}
{% endmacro %}

{% macro ripple__get_columns_in_relation(relation) %}
  {{ return(adapter.get_columns_in_relation(relation)) }}
{% endmacro %}

{% macro ripple__create_schema(relation) %}
{% endmacro %}

{% macro ripple__drop_schema(relation) %}
  {% do adapter.drop_schema(relation) %}
{% endmacro %}

{% macro ripple__drop_relation(relation) %}
  {% do adapter.drop_relation(relation) %}
{% endmacro %}

{% macro ripple__rename_relation(from_relation, to_relation) %}
  {% do adapter.rename_relation(from_relation, to_relation) %}
{% endmacro %}

{% macro ripple__truncate_relation(relation) %}
  {% do adapter.truncate_relation(relation) %}
{% endmacro %}

{% macro ripple__list_schemas(database) %}
  {{ return(run_query('select schema_name from information_schema.schemata')) }}
{% endmacro %}

{% macro ripple__list_relations_without_caching(schema_relation) %}
  {% set query %}
    select table_catalog as "database", table_name as name, table_schema as "schema", if(table_type = 'VIEW', 'view', 'table') as type
    from information_schema.tables
    where lower(table_schema) = '{{ escape_single_quotes(schema_relation.schema | lower) }}'
  {% endset %}
  {{ return(run_query(query)) }}
{% endmacro %}

{% macro ripple__type_float() %}
  {{ return('float') }}
{% endmacro %}
