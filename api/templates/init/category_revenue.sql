SELECT category, count(*) AS lines, sum(revenue) AS revenue
FROM priced_line
GROUP BY category
