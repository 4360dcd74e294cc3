{% macro shout(text) %}{{ return(adapter.dispatch('shout')(text)) }}{% endmacro %}
{% macro default__shout(text) %}'not the SQL for DuckDB'{% endmacro %}
{% macro duckdb__shout(text) %}upper({{ text }}){% endmacro %}
