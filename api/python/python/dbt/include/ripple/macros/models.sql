{# The materializations of models and seeds. The adapter makes the write, and these put the hooks around it. #}

{% materialization table, adapter='ripple', supported_languages=['sql', 'python'] %}
  {{ return(ripple_model('table')) }}
{% endmaterialization %}

{% materialization view, adapter='ripple', supported_languages=['sql', 'python'] %}
  {{ return(ripple_model('view')) }}
{% endmaterialization %}

{% materialization materialized_view, adapter='ripple' %}
  {{ return(ripple_model('table')) }}
{% endmaterialization %}

{% materialization incremental, adapter='ripple', supported_languages=['sql', 'python'] %}
  {# The strategy is not used, but a mistyped one is still an error. #}
  {% do adapter.get_incremental_strategy_macro(context, config.get('incremental_strategy')) %}
  {{ return(ripple_model('table')) }}
{% endmaterialization %}

{% materialization seed, adapter='ripple' %}
  {% set table = load_agate_table() %}
  {% do store_result('agate_table', response='OK', agate_table=table) %}
  {% do ripple_before_write() %}
  {{ return(ripple_after_write(adapter.run_seed(model, table), 'table')) }}
{% endmaterialization %}

{% materialization external, adapter='ripple', supported_languages=['sql', 'python'] %}
  {% do ripple_refuse('the `external` model', 'Make it a `table`, and write its file with `ripple-run export`') %}
{% endmaterialization %}

{% materialization table_function, adapter='ripple' %}
  {% do ripple_refuse('the `table_function` model', 'Make it a view or a macro') %}
{% endmaterialization %}

{% materialization function, adapter='ripple', supported_languages=['sql', 'python'] %}
  {% do ripple_refuse('the function', 'Make it a macro') %}
{% endmaterialization %}

{% macro ripple_model(type) %}
  {% if model.language == 'python' %}
    {% do ripple_refuse('the Python model', 'Write it in SQL, or as a Python Ripple in a Pond that the project reads as a source') %}
  {% endif %}
  {% do ripple_before_write() %}
  {% if config.get('contract').enforced %}
    {% do get_assert_columns_equivalent(sql) %}
  {% endif %}
  {% do write(sql) %}
  {{ return(ripple_after_write(adapter.run_model(model, sql, should_full_refresh()), type)) }}
{% endmacro %}

{% macro ripple_before_write() %}
  {% do adapter.check_hooks(pre_hooks + post_hooks) %}
  {% do run_hooks(pre_hooks, inside_transaction=false) %}
  {% do run_hooks(pre_hooks, inside_transaction=true) %}
  {% if config.get('sql_header') %}
    {% do run_query(config.get('sql_header')) %}
  {% endif %}
{% endmacro %}

{% macro ripple_after_write(response, type) %}
  {% do store_result('main', response=response) %}
  {% if config.get('grants') %}
    {% do exceptions.warn('Ripple has no grants, so those of ' ~ model.name ~ ' have no effect. Whoever can read the files of a Pond can read its tables') %}
  {% endif %}
  {% do run_hooks(post_hooks, inside_transaction=true) %}
  {% do run_hooks(post_hooks, inside_transaction=false) %}
  {{ return({'relations': [this.incorporate(type=type)]}) }}
{% endmacro %}

{% macro ripple_refuse(what, advice) %}
  {% do exceptions.raise_compiler_error('Ripple cannot run ' ~ what ~ ' ' ~ model.name ~ '. ' ~ advice) %}
{% endmacro %}

{% macro is_incremental() %}
  {{ return(adapter.is_incremental()) }}
{% endmacro %}
