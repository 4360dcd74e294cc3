{{ config(materialized='ephemeral') }}
select id as customer_id, {{ shout('name') }} as name, rate
from {{ source('raw', 'customers') }} left join {{ ref('rates') }} using (country)
