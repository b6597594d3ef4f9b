//! Masked values must not reveal the real ones through averaging, comparison of pairs, or their length.

use arrow::datatypes::DataType;

use crate::support::*;

#[test]
fn noise_does_not_average_out_over_many_fixes_of_one_place() {
    let off_centre = (0..20).filter(|place| {
        let home = 40.0 + f64::from(*place) * 0.731;
        let fixes: Vec<String> = (0..500).map(|fix| format!("{:.6}", home + f64::from(fix) * 1e-6)).collect();
        let moved = masked_as(r#"noise {"amount": 0.1}"#, &DataType::Float64, &fixes);
        (moved.iter().map(|fix| fix.parse::<f64>().unwrap()).sum::<f64>() / 500.0 - home).abs() > 0.01
    });
    assert!(off_centre.count() >= 14);
}

#[test]
fn two_sizes_of_one_rule_use_independent_draws() {
    let numbers: Vec<String> = (0..400).map(|n| (1_000_000 + 70_001 * n).to_string()).collect();
    let dates: Vec<String> = (0..400).map(|n| format!("{}-06-{}", 1930 + n / 10, 10 + n % 10)).collect();
    for (small, large, data_type, values) in [
        (r#"noise {"amount": 100}"#, r#"noise {"amount": 1000}"#, DataType::Int64, numbers),
        (r#"date_shift {"days": 30}"#, r#"date_shift {"days": 300}"#, DataType::Date32, dates),
    ] {
        let rises = |rule| {
            masked_as(rule, &data_type, &values)
                .iter()
                .zip(&values)
                .map(|(a, b)| (a.len(), a) > (b.len(), b))
                .collect::<Vec<_>>()
        };
        assert!((140..260).contains(&unchanged(&rises(small), &rises(large))), "{small}");
    }
}

#[test]
fn prose_keeps_no_word_and_no_attribute() {
    let masked = mask_one("prose", "<p title=\"Okafor\">Chidi Okafor rang.</p>\nHis wife is ill.");
    assert!(masked.starts_with("<p>") && masked.contains("</p>\n"), "{masked}");
    assert!(["Okafor", "Chidi", "wife"].iter().all(|word| !masked.contains(word)), "{masked}");
}

#[test]
fn prose_keeps_the_blocks_of_wordpress_without_their_settings() {
    let blocks = r#"<!-- wp:quote {"by":"Okafor"} --><!-- wp:more /--><!-- /wp:quote -->"#;
    assert_eq!(mask_one("prose", blocks), "<!-- wp:quote --><!-- wp:more /--><!-- /wp:quote -->");
}

#[test]
fn reserved_addresses_are_unique_and_fit() {
    let addresses: Vec<String> = (0..20_000).map(|n| format!("ruth.lee{n}@example.org")).collect();
    let masked = apply(&mask(r#"email {"domain": "reserved"}"#, &varchar(30)), &addresses);
    assert_eq!(distinct(&masked), addresses.len());
    assert!(masked.iter().all(|address| address.ends_with(".example") && address.len() <= 30));
}

#[test]
fn dates_in_text_and_numbers_keep_their_layout() {
    for (value, layout) in
        [("09.03.1984", "%d.%m.%Y"), ("19840309", "%Y%m%d"), ("9 Mar 1984", "%d %b %Y"), ("1984/03/09", "%Y/%m/%d")]
    {
        let [before, after] = [value, &mask_one(r#"date_shift {"days": 30}"#, value)]
            .map(|text| chrono::NaiveDate::parse_from_str(text, layout).unwrap());
        assert!((1..=30).contains(&(after - before).num_days().abs()), "{value}");
    }
}

#[test]
fn a_full_name_agrees_with_its_parts() {
    assert_eq!(
        mask_one("full_name", "Dr Ana van der Meer"),
        format!("{} {}", mask_one("first_name", "Ana"), mask_one("last_name", "van der Meer"))
    );
}
