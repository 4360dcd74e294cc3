-- q0 all bids
SELECT auction, bidder, price, date_time FROM nexmark.bid

-- q1 prices in euros
SELECT auction, bidder, price * 0.908 AS euros, date_time FROM nexmark.bid

-- q2 chosen auctions
SELECT auction, price FROM nexmark.bid WHERE auction % 123 = 0

-- q3 local sellers
SELECT person.name, person.city, person.state, auction.id
FROM nexmark.auction JOIN nexmark.person ON auction.seller = person.id
WHERE auction.category = 10 AND person.state IN ('OR', 'ID', 'CA')

-- q4 mean price by category
WITH sold AS (
  SELECT auction.id, auction.category, max(bid.price) AS price
  FROM nexmark.auction JOIN nexmark.bid ON bid.auction = auction.id
  WHERE bid.date_time BETWEEN auction.date_time AND auction.expires
  GROUP BY ALL
)
SELECT category, avg(price) AS price FROM sold GROUP BY category

-- q5 hot items
WITH counted AS (
  SELECT auction, time_bucket(INTERVAL 2 SECOND, date_time) - to_seconds(2 * hop) AS window_start, count(*) AS bids
  FROM nexmark.bid, range(5) hops(hop)
  GROUP BY ALL
)
FROM counted QUALIFY rank() OVER (PARTITION BY window_start ORDER BY bids DESC) = 1

-- q6 mean price by seller
WITH sold AS (
  SELECT auction.id, auction.seller, auction.expires, max(bid.price) AS price
  FROM nexmark.auction JOIN nexmark.bid ON bid.auction = auction.id
  WHERE bid.date_time BETWEEN auction.date_time AND auction.expires
  GROUP BY ALL
)
SELECT seller, id, avg(price) OVER (PARTITION BY seller ORDER BY expires, id ROWS 9 PRECEDING) AS price FROM sold

-- q7 highest bids
SELECT auction, bidder, price, date_time FROM nexmark.bid
QUALIFY rank() OVER (PARTITION BY time_bucket(INTERVAL 10 SECOND, date_time) ORDER BY price DESC) = 1

-- q8 new sellers
SELECT id, name, time_bucket(INTERVAL 10 SECOND, date_time) AS window_start FROM nexmark.person
WHERE EXISTS (
  FROM nexmark.auction
  WHERE auction.seller = person.id
    AND time_bucket(INTERVAL 10 SECOND, auction.date_time) = time_bucket(INTERVAL 10 SECOND, person.date_time)
)

-- q9 winning bids
SELECT auction.id, auction.item_name, auction.seller, bid.bidder, bid.price, bid.date_time
FROM nexmark.auction JOIN nexmark.bid ON bid.auction = auction.id
WHERE bid.date_time BETWEEN auction.date_time AND auction.expires
QUALIFY row_number() OVER (PARTITION BY auction.id ORDER BY bid.price DESC, bid.date_time) = 1

-- q11 visits
WITH marked AS (
  SELECT bidder, date_time,
    date_time > lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) + INTERVAL 10 SECOND AS is_new
  FROM nexmark.bid
), numbered AS (
  SELECT bidder, date_time, count(*) FILTER (is_new) OVER (PARTITION BY bidder ORDER BY date_time) AS visit FROM marked
)
SELECT bidder, count(*) AS bids, min(date_time) AS first_bid, max(date_time) AS last_bid
FROM numbered GROUP BY bidder, visit

-- q14 times of day
SELECT auction, bidder, price * 0.908 AS euros, length(url) - length(replace(url, 'c', '')) AS letters,
  CASE WHEN hour(date_time) BETWEEN 8 AND 18 THEN 'day' WHEN hour(date_time) IN (7, 19) THEN 'between' ELSE 'night' END AS time_of_day
FROM nexmark.bid WHERE price * 0.908 BETWEEN 1000000 AND 50000000

-- q15 bids by day
SELECT date_time::DATE AS day, count(*) AS bids,
  count(*) FILTER (price < 10000) AS low_bids, count(*) FILTER (price >= 1000000) AS high_bids,
  count(DISTINCT bidder) AS bidders, count(DISTINCT bidder) FILTER (price < 10000) AS low_bidders,
  count(DISTINCT auction) AS auctions, count(DISTINCT auction) FILTER (price < 10000) AS low_auctions
FROM nexmark.bid GROUP BY day

-- q16 bids by channel
SELECT channel, date_time::DATE AS day, max(date_trunc('minute', date_time)) AS last_minute, count(*) AS bids,
  count(*) FILTER (price < 10000) AS low_bids, count(DISTINCT bidder) AS bidders, count(DISTINCT auction) AS auctions
FROM nexmark.bid GROUP BY channel, day

-- q17 bids by auction
SELECT auction, date_time::DATE AS day, count(*) AS bids, count(*) FILTER (price < 10000) AS low_bids,
  min(price) AS lowest, max(price) AS highest, avg(price) AS mean, sum(price) AS total
FROM nexmark.bid GROUP BY auction, day

-- q18 last bids
SELECT auction, bidder, price, channel, date_time FROM nexmark.bid
QUALIFY row_number() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC) = 1

-- q19 top ten bids
SELECT auction, bidder, price, row_number() OVER (PARTITION BY auction ORDER BY price DESC, date_time) AS place
FROM nexmark.bid QUALIFY place <= 10

-- q20 bids with their auctions
SELECT bid.auction, bid.bidder, bid.price, bid.channel, auction.item_name, auction.seller, auction.expires
FROM nexmark.bid JOIN nexmark.auction ON bid.auction = auction.id
WHERE auction.category = 10

-- q21 channel ids
SELECT auction, bidder, price, regexp_extract(url, '[?&]channel_id=([^&]*)', 1) AS channel_id FROM nexmark.bid

-- q22 folders of URLs
SELECT auction, bidder, price, split_part(url, '/', 4) AS first, split_part(url, '/', 5) AS second FROM nexmark.bid
