-- Global sales opportunity.
SELECT country_code, count(*) AS customers, sum(c_acctbal) AS total_balance
FROM (
    SELECT substring(c_phone FROM 1 FOR 2) AS country_code, c_acctbal
    FROM tpch.customer
    WHERE substring(c_phone FROM 1 FOR 2) IN ('13', '31', '23', '29', '30', '18', '17')
      AND c_acctbal > (
          SELECT avg(c_acctbal) FROM tpch.customer
          WHERE c_acctbal > 0.00 AND substring(c_phone FROM 1 FOR 2) IN ('13', '31', '23', '29', '30', '18', '17'))
      AND NOT EXISTS (SELECT * FROM tpch.orders WHERE o_custkey = c_custkey)
) prospects
GROUP BY country_code
ORDER BY country_code
