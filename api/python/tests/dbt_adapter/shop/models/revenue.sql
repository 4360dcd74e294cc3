-- It reads the schema `core`, which reads this one.
{% set statuses = run_query('select distinct status from ' ~ ref('stg_orders') ~ ' order by 1') %}
select customer_id, count(*) as orders
{% for row in statuses or [] %}
  , sum(amount) filter (where status = '{{ row.status }}') as {{ row.status }}
{% endfor %}
from {{ ref('orders') }}
group by all
