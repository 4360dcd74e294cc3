-- Customer distribution.
SELECT order_count, count(*) AS customers
FROM (
    SELECT c_custkey, count(o_orderkey) AS order_count
    FROM tpch.customer LEFT JOIN tpch.orders ON c_custkey = o_custkey AND o_comment NOT LIKE '%special%requests%'
    GROUP BY c_custkey
) per_customer
GROUP BY order_count
ORDER BY customers DESC, order_count DESC
