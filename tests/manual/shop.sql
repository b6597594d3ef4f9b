-- The shop that the manual's examples speak of, for both SQLite and PostgreSQL.
-- Its rows are generated: reserved example domains, fictional phone numbers and test cards.
CREATE TABLE country (code varchar(2) PRIMARY KEY);
CREATE TABLE customer (
    id integer PRIMARY KEY,
    tenant_id integer NOT NULL,
    email varchar(80) NOT NULL UNIQUE,
    phone varchar(24),
    birth_date date,
    country varchar(2) NOT NULL REFERENCES country,
    referrer integer REFERENCES customer,
    erased boolean NOT NULL,
    notes text
);
CREATE TABLE product (id integer PRIMARY KEY, title varchar(40) NOT NULL, price numeric(8, 2) NOT NULL);
CREATE TABLE label (id integer PRIMARY KEY, product_id integer NOT NULL REFERENCES product);
CREATE TABLE orders (
    id integer PRIMARY KEY,
    tenant_id integer NOT NULL,
    customer_id integer NOT NULL REFERENCES customer,
    product_id integer NOT NULL REFERENCES product,
    placed_at date NOT NULL
);
-- These two refer to others with no foreign key.
CREATE TABLE parcel (id integer PRIMARY KEY, tenant_id integer NOT NULL, order_id integer NOT NULL);
CREATE TABLE tag (id integer PRIMARY KEY, kind varchar(10) NOT NULL, ref integer NOT NULL);
CREATE TABLE session (id integer PRIMARY KEY, customer_id integer NOT NULL REFERENCES customer);
CREATE TABLE audit_log (id integer PRIMARY KEY, happened_on date NOT NULL);
CREATE TABLE settings (id integer PRIMARY KEY, sends_mail boolean NOT NULL);
CREATE TABLE staff (
    id integer PRIMARY KEY,
    first_name varchar(40) NOT NULL,
    login varchar(60) NOT NULL,
    email varchar(80) NOT NULL,
    gender varchar(1),
    city varchar(40),
    zip varchar(10),
    site varchar(6),
    plate varchar(7),
    prefs json,
    address json,
    cards json
);

INSERT INTO country VALUES ('PT'), ('SE'), ('GH');
INSERT INTO product VALUES (1, 'Kettle', 39.9), (2, 'Teapot', 24.5), (3, 'Mug', 8);
INSERT INTO label VALUES (1, 1), (2, 1), (3, 3);
INSERT INTO tag VALUES (1, 'product', 1), (2, 'page', 99);
INSERT INTO audit_log VALUES (1, '2024-01-31');
INSERT INTO settings VALUES (1, true);

-- Four customers, and then 49 more like each.
INSERT INTO customer VALUES
    (1001, 42, 'c1001@example.org', '+1 201 555 0101', '1955-03-14', 'SE', NULL, false, 'Asked for a call back'),
    (1002, 42, 'c1002@example.org', '+1 201 555 0102', '1965-12-17', 'PT', 1001, false, 'Asked for a call back'),
    (1003, 42, 'c1003@example.org', '+1 201 555 0103', '1976-09-21', 'PT', NULL, true, NULL),
    (1004, 7, 'c1004@example.org', '+1 201 555 0104', '1987-06-27', 'PT', NULL, false, NULL);
WITH RECURSIVE counter (n) AS (SELECT 4 UNION ALL SELECT n + 4 FROM counter WHERE n < 196)
INSERT INTO customer
SELECT id + n, tenant_id, 'c' || (id + n) || '@example.org', phone, birth_date, country, referrer, erased, notes
FROM customer, counter;

-- Each has an order in the first quarter and one in the second. The later one has six parcels.
INSERT INTO orders SELECT id - 1000, tenant_id, id, 1, '2024-01-31' FROM customer;
INSERT INTO orders SELECT id - 800, tenant_id, id, 2, '2024-05-20' FROM customer;
WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 6)
INSERT INTO parcel SELECT id * 10 + n, tenant_id, id FROM orders, counter WHERE product_id = 2;
INSERT INTO session SELECT id - 1000, id FROM customer;

INSERT INTO staff VALUES
    (1, 'Ana', 'ana1', 'ana@ourcompany.example', 'f', 'Porto', '4000', 'EU-001', 'AB-1234',
     '{"theme": "dark", "cards": [{"number": "4111 1111 1111 1111"}], "alerts": {"email": "ana@example.org"}}',
     '{"city": "Porto", "country": "PT"}', '[{"number": "4111 1111 1111 1111"}]'),
    (2, 'Lars', 'lars2', 'lars@example.org', 'm', 'Lund', '22100', 'US-250', 'CD-5678',
     '{"theme": "light"}', '{"city": "Lund", "country": "SE"}', '[{"number": "5555 5555 5555 4444"}]');
