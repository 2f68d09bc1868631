//! Both databases.

use super::{New, Sample, Tool};
use crate::databases::Shop;

const SCHEMA: &str = "CREATE TABLE birds (id INTEGER PRIMARY KEY, name TEXT);
    INSERT INTO birds VALUES (1, 'heron'), (2, 'wren')";

#[test]
fn sqlite_passes_the_provider_suite() {
    Shop::sqlite(SCHEMA).iter().for_each(check);
}

#[test]
fn postgres_passes_the_provider_suite() {
    Shop::postgres(SCHEMA).iter().for_each(check);
}

fn check(shop: &Shop) {
    let sample = Sample {
        source: &shop.source(),
        explained: "### Databases",
        file: ("birds/1.json", "heron"),
        other: "birds/2.json",
        new: Some(New { path: "birds/3.json", content: r#"{"name": "first"}"# }),
        tool: Some(Tool { path: "query", input: "SELECT name FROM birds", says: "wren" }),
        ..Sample::default()
    };
    sample.passes(&shop.lab);
}
