//! How discovery classifies samples, and the rules that it proposes.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use veilflow_udfs::{ColumnClassification, ColumnSample, ColumnSpec, Rule, TableProfile, TableSample, discover};

use crate::support::*;
use crate::values::{fill, typical};

fn filled(shape: &str) -> Vec<String> {
    let mut rng = rng();
    (0..100).map(|_| fill(shape, &mut rng)).collect()
}

fn table(name: &str, columns: &[(&str, ArrayRef)]) -> TableProfile {
    let column = |(name, values): &(&str, ArrayRef)| ColumnSample {
        name: name.to_string(),
        column_spec: ColumnSpec::of(values.data_type()),
        values: values.clone(),
        is_key: *name == "id",
        parent: None,
        rule: None,
    };
    let columns = columns.iter().map(column).collect();
    TableProfile::new(&TableSample { name: name.into(), columns, is_named_by_first_row: false }, 1 << 20)
}

/// Returns the policy proposed for each column of the last table, or `-` for none.
fn policies(tables: Vec<TableProfile>) -> Vec<&'static str> {
    let policy = |verdict: &ColumnClassification| match verdict {
        ColumnClassification::SensitiveColumn(sensitive_data) => {
            Rule::from_value(&sensitive_data.rules[0]).unwrap().policy().name
        }
        ColumnClassification::PerPath(parts) if !parts.unlisted.is_empty() => "json",
        _ => "-",
    };
    discover(tables, veilflow_udfs::DiscoveryPurpose::Draft).last().unwrap().iter().map(policy).collect()
}

fn proposed(values: &[String]) -> Option<&'static str> {
    Some(policies(vec![table("t", &[("c1", column(values))])])[0]).filter(|policy| *policy != "-")
}

fn texts(shape: &str) -> ArrayRef {
    column(&filled(shape))
}

fn numbers(shape: &str) -> ArrayRef {
    cast(&texts(shape), &DataType::Int64)
}

fn cycle(values: &[&str]) -> ArrayRef {
    column(&values.iter().cycle().take(100).map(|value| value.to_string()).collect::<Vec<_>>())
}

fn serials(prefix: &str, first: usize) -> ArrayRef {
    column(&(first..first + 100).map(|number| format!("{prefix}{number}")).collect::<Vec<_>>())
}

#[test]
fn a_table_of_people_keeps_only_what_is_shown_to_be_harmless() {
    let columns = [
        ("id", cast(&serials("", 1), &DataType::Int64)),
        ("status", cycle(&["open", "closed"])),
        ("is_active", cycle(&["Y", "N"])),
        ("created_at", texts("2021-09-19 10:19:19")),
        ("balance", numbers("1900")),
        ("order_no", texts("SO-999999")),
        ("misc2", texts("AA99 AAA")),
        ("zq", numbers("19999999")),
        ("attr1", cycle(&["ev", "rk", "vd"])),
        ("match_code", texts("AAAAAAA99999")),
    ];
    let masked = ["prose", "format_preserving", "shuffle", "format_preserving"];
    assert_eq!(policies(vec![table("customers", &columns)]), [&["-"; 6][..], &masked].concat());
    // Values shaped like postcodes or match codes are doubted even in a table of things.
    let doubted = ["prose", "-", "-", "format_preserving"];
    assert_eq!(policies(vec![table("products", &columns)]), [&["-"; 6][..], &doubted].concat());
}

#[test]
fn an_unrecognized_table_is_assumed_personal_if_another_table_is_about_people() {
    let unexplained = || table("polhdp", &[("vx", texts("AA99AAA"))]);
    assert_eq!(policies(vec![unexplained()]), ["-"]);
    let people = table("customers", &[("email", texts("aaaaaaa@example.org"))]);
    assert_eq!(policies(vec![people, unexplained()]), ["format_preserving"]);
}

#[test]
fn a_shared_prefix_of_legacy_column_names_is_ignored() {
    let columns = [
        ("CMSTS", cycle(&["A", "L"])),
        ("CMLNM", texts("Aaaaaa")),
        ("CMFNM", texts("Aaaa")),
        ("CMTEL", texts("09999999999")),
    ];
    assert_eq!(policies(vec![table("CLMSTP", &columns)]), ["-", "last_name", "first_name", "phone"]);
}

#[test]
fn product_and_company_names_are_not_mistaken_for_people() {
    let names = cycle(&["Ruth Armchair", "Oscar Table", "Emma Lamp", "Clara Desk"]);
    assert_eq!(policies(vec![table("products", &[("name", names), ("city", texts("Aaaaaa"))])]), ["-", "-"]);
    let firms = [("name", texts("Aaaaaa Aaaaa GmbH")), ("city", texts("Aaaaaa"))];
    assert_eq!(policies(vec![table("repairers", &firms)]), ["-", "-"]);
}

#[test]
fn names_with_titles_are_not_shuffled_as_titles_are() {
    let columns = [("drv", texts("Mrs Aaaaa Aaaaaa")), ("ttl", cycle(&["Mr", "Mrs", "Miss"]))];
    assert_eq!(policies(vec![table("drivers", &columns)]), ["full_name", "shuffle"]);
}

#[test]
fn a_copy_of_a_masked_column_gets_its_rule_whatever_it_is_called() {
    let users = || table("users", &[("login", serials("okafor_c", 100))]);
    assert_eq!(policies(vec![users(), table("pages", &[("status", serials("okafor_c", 100))])]), ["format_preserving"]);
    assert_eq!(policies(vec![users(), table("pages", &[("status", serials("draft_v", 100))])]), ["-"]);
}

#[test]
fn valid_identifiers_are_recognized_by_their_content() {
    for policy in ["email", "ca_sin", "es_nif", "fr_nir", "iban", "ip_address", "credit_card", "it_fiscal_code"] {
        let mut values = typical(policy, 200);
        values.retain(|value| policy != "credit_card" || value.starts_with(['4', '5']));
        assert_eq!(proposed(&values), Some(policy));
    }
    for (shape, policy) in [
        ("199-19-1999", "us_ssn"),
        ("JB999999C", "uk_nino"),
        ("ff:ff:ff:ff:ff:ff", "mac_address"),
        ("+44 99 9999 9999", "phone"),
        ("999.999.9999", "phone"),
        ("99 Aaaaaa Street", "street_address"),
        ("Ruth Aaaaaa", "full_name"),
        ("49.99999, -9.99999", "noise"),
        ("$2b$12$aaaaaaaaaaAAAAAAAAAA9999999999aaaaaaaaaa", "hash"),
        ("eyJaaaaaaaaaa.AAAAAAAAAAAA.aaaaaaaa", "hash"),
        ("svc_aaa:AaA9aaA99aAa", "hash"),
        ("aaa aa aaaa aaa aa aaaa aaa aa aaaa", "prose"),
        (r#"{"ssn": "199-19-1999"}"#, "json"),
    ] {
        assert_eq!(proposed(&filled(shape)), Some(policy), "{shape}");
    }
}

#[test]
fn one_address_among_other_values_is_enough() {
    for rows in [2, 3000] {
        let mut values = vec!["none".to_owned(); rows];
        values[1] = "see ana@example.org".into();
        assert_eq!(proposed(&values), Some("text"), "among {rows}");
    }
}

#[test]
fn codes_that_only_look_like_identifiers_are_left_alone() {
    for shape in [
        "999999999",
        "4999999999999999",
        "AA-99999",
        "2019-09-19",
        "1.9.9.9",
        "999.99",
        "ffffffff-ffff-4fff-8fff-ffffffffffff",
        "aaaa@2x.png",
        "aaaaa@1.9.9",
    ] {
        assert_eq!(proposed(&filled(shape)), None, "{shape}");
    }
    assert_eq!(policies(vec![table("t", &[("c1", numbers("199999999"))])]), ["-"]);
}

#[test]
fn dates_with_accented_months_are_profiled() {
    let dates: Vec<String> = (10..29).map(|day| format!("2020 août {day}")).collect();
    assert_eq!(policies(vec![table("person", &[("birth_date", column(&dates))])]), ["date_shift"]);
}
