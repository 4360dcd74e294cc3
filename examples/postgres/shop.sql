-- The application's tables, in PostgreSQL.
CREATE TABLE products (id integer PRIMARY KEY, name text NOT NULL, price numeric(10, 2) NOT NULL);
CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    product_id integer NOT NULL REFERENCES products,
    quantity integer NOT NULL,
    placed_at timestamptz NOT NULL DEFAULT now()
);

INSERT INTO products VALUES (1, 'Kettle', 24.90), (2, 'Trowel', 7.25);
INSERT INTO orders (product_id, quantity) VALUES (1, 2), (2, 1), (1, 1);
