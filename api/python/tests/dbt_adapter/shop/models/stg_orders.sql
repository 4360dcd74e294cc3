{{ config(materialized='view') }}
select id as order_id, customer_id, status, amount, {{ dbt.dateadd('day', 30, 'ordered_at') }} as due_at, ordered_at
from {{ source('raw', 'orders') }}
