{{ config(materialized='materialized_view') }}
select country, count(*) as customers from {{ target.database }}.raw.customers group by all;
