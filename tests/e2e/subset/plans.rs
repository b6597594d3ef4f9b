//! What `plan` says of a subset.

use super::{Kind, Source};
use crate::fixtures::named;

const ACCESS: &str = "filter: {customer: id <> 3}, start: {customer: {where: id = 1}}, reference: [currency]";

fn shop() -> Source {
    Source::new(
        Kind::Sqlite,
        r#"CREATE TABLE currency (id integer PRIMARY KEY); CREATE TABLE product (id integer PRIMARY KEY);
           CREATE TABLE customer (id integer PRIMARY KEY, referrer int REFERENCES customer);
           CREATE TABLE orders (id integer PRIMARY KEY, customer int REFERENCES customer, product int REFERENCES product);
           CREATE TABLE "<log> & ""co""" (entry text);
           INSERT INTO currency VALUES (1), (2); INSERT INTO product VALUES (1), (2), (3);
           INSERT INTO customer VALUES (2, NULL), (1, 2), (3, NULL);
           INSERT INTO orders VALUES (1, 1, 1), (2, 1, 1), (3, 1, 2), (4, 2, 3), (5, 3, 3)"#,
    )
}

#[test]
fn counts_are_by_table_and_by_relationship() {
    let source = shop();
    let text = source.veilflow("plan", ACCESS, &["--counts"]).exits(0).stdout;
    let lines: Vec<String> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for line in [
        "table selected required removed",
        "customer 1 1 1",
        "orders 3 0 1",
        "currency 0 2 0",
        "orders.customer -> customer.id 3 0 1 0 0",
        "orders.product -> product.id 0 2 0 0 0",
    ] {
        assert!(lines.iter().any(|printed| printed == line), "no {line} in:\n{text}");
    }
    assert!(!source.folder.path("out.db").exists());
    let whole = source.veilflow("plan", "", &["--counts", "--json"]).exits(0).json();
    assert_eq!(named(&whole["counts"]["tables"], "orders")["selected"], 5);
}

#[test]
fn why_leads_back_to_the_start() {
    let source = shop();
    let why = |access, table| source.veilflow("plan", access, &["--why", table]);
    let expected = "\
product: 0 selected, 2 required, 0 removed
  2 are required as parents, by orders.product -> product.id
orders: 3 selected, 0 required, 1 removed
  3 are selected as children, by orders.customer -> customer.id
  1 is removed as a child, by orders.customer -> customer.id
customer: 1 selected, 1 required, 1 removed
  1 is a start row
  1 is removed by its `filter` or by `empty`
  1 is required as a parent, by customer.referrer -> customer.id
";
    assert_eq!(why(ACCESS, "product").exits(0).stdout, expected);
    assert!(why("start: {customer: {where: id = 9}}", "orders").exits(0).stdout.contains("no row of it is reached"));
    assert!(why("empty: [currency]", "orders").exits(0).stdout.contains("5 are copied because nothing removes them"));
    why(ACCESS, "ordres").exits(2).says("did you mean `orders`");
}

#[test]
fn a_followed_key_without_an_index_draws_a_warning() {
    let source = shop();
    source
        .veilflow("plan", ACCESS, &[])
        .exits(0)
        .says("orders.customer has no index")
        .hides("orders.product has no index");
    source.folder.execute("in.db", "CREATE INDEX by_customer ON orders (customer)");
    source.veilflow("plan", ACCESS, &[]).exits(0).hides("has no index");
}

#[test]
fn the_graph_has_every_table_and_relationship() {
    let source = shop();
    let mermaid = source.veilflow("plan", ACCESS, &["--graph", "mermaid", "--counts"]).exits(0).stdout;
    assert!(mermaid.starts_with("flowchart") && mermaid.matches("-->").count() == 3, "{mermaid}");
    for label in ["customer<br>start<br>2 rows", "currency<br>reference", "#60;log#62;"] {
        assert!(mermaid.contains(label), "no {label} in:\n{mermaid}");
    }
    source.veilflow("plan", ACCESS, &["--graph", "graph.svg"]).exits(0);
    let texts =
        source.folder.python("import xml.etree.ElementTree as e; print(*e.parse('graph.svg').getroot().itertext())");
    for text in ["orders", "referrer", "<log> &"] {
        assert!(texts.contains(text), "no {text} in:\n{texts}");
    }
    source.veilflow("plan", ACCESS, &["--graph", "png"]).exits(2).says("mermaid, svg");
}

#[test]
fn a_relationship_that_cannot_be_followed_is_refused() {
    let source = shop();
    for (line, message) in [
        ("child: orders.id, children: always", "matches no foreign key"),
        ("child: 'orders.(id, customer)', parent: product.id", "different numbers of columns"),
        ("child: orders.customer, parent: client.id", "matches no table"),
        ("child: orders.customer, children: sometimes", "must be selected or always or never"),
    ] {
        source.refuses(&format!("relationships: [{{{line}}}]")).says(message).says("flow.yaml:3:");
    }
}
