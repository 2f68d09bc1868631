CREATE TABLE orders (id INTEGER PRIMARY KEY, item TEXT NOT NULL, euros INTEGER NOT NULL);
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
INSERT INTO orders VALUES (1, 'tea', 12), (2, 'kettle', 48), (3, 'cups', 20);
INSERT INTO customers VALUES (1, 'First customer'), (2, 'Second customer');
