-- Product type profit measure.
SELECT nation, order_year, sum(amount) AS profit
FROM (
    SELECT n_name AS nation, extract(year FROM o_orderdate) AS order_year,
           l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity AS amount
    FROM tpch.part, tpch.supplier, tpch.lineitem, tpch.partsupp, tpch.orders, tpch.nation
    WHERE s_suppkey = l_suppkey AND ps_suppkey = l_suppkey AND ps_partkey = l_partkey AND p_partkey = l_partkey
      AND o_orderkey = l_orderkey AND s_nationkey = n_nationkey AND p_name LIKE '%green%'
) sales
GROUP BY nation, order_year
ORDER BY nation, order_year DESC
