{{ config(materialized='incremental', unique_key='order_id', schema='core') }}
select o.*, name, amount * rate as tax
from {{ ref('stg_orders') }} as o left join {{ ref('taxed_customers') }} using (customer_id)
{% if is_incremental() %}
where ordered_at > (select max(ordered_at) from {{ this }})
{% endif %}
