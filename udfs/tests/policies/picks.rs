//! Picks from the word lists.

use std::collections::HashSet;

use veilflow_udfs::{Mask, POLICIES};

use crate::support::*;
use crate::values::typical;

const LOCALES: [&str; 4] = ["en", "de", "fr", "es"];
const LISTS: [&str; 7] = ["first_name", "last_name", "company", "job_title", "city", "region", "country"];

fn list(locale: &str, name: &str) -> Vec<String> {
    let path = format!("{}/../data/words/{locale}/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap().lines().map(String::from).collect()
}

fn in_locale(policy: &str, locale: &str) -> String {
    format!(r#"{policy} {{"locale": "{locale}"}}"#)
}

#[test]
fn a_pick_is_from_the_locales_list_and_never_the_value_itself() {
    for (policy, locale) in LISTS.into_iter().flat_map(|policy| LOCALES.map(|locale| (policy, locale))) {
        let words = list(locale, policy);
        let listed: HashSet<String> = words.iter().map(|word| word.to_uppercase()).collect();
        let masked = masked(&in_locale(policy, locale), &words);
        for (word, masked) in
            words.iter().zip(&masked).map(|(word, masked)| (word.to_uppercase(), masked.to_uppercase()))
        {
            assert!(listed.contains(&masked) && masked != word, "{locale} {policy}: {word} became {masked}");
        }
        assert!(distinct(&masked) > words.len() / 4, "{locale} {policy}");
    }
}

#[test]
fn a_pick_fits_the_narrowest_column_that_takes_it_and_does_not_depend_on_the_column() {
    let picking = POLICIES.iter().map(|policy| policy.name).filter(|name| rule(name).option("locale").is_ok());
    for text in picking.filter(|name| *name != "text").flat_map(|name| LOCALES.map(|locale| in_locale(name, locale))) {
        let (width, mask) =
            (1..).find_map(|width| Some((width, Mask::new(&rule(&text), &varchar(width), &KEY).ok()?))).unwrap();
        let short = |value: &String| value.chars().take(width).collect::<String>();
        let names = typical("full_name", 100);
        let values: Vec<String> =
            names.iter().map(short).flat_map(|name| [name.to_uppercase(), name.to_lowercase(), name]).collect();
        let masked = apply(&mask, &values);
        assert!(masked.iter().all(|value| (1..=width).contains(&value.chars().count())), "{text}");
        assert!(distinct(&masked) > 5, "{text}");
        assert_eq!(masked, self::masked(&text, &values), "{text}");
    }
}

#[test]
fn a_column_that_is_too_narrow_is_refused_with_a_suggestion() {
    let refusal = refusal("city", &varchar(2));
    assert!(refusal.contains("holds 2") && refusal.contains("format_preserving"), "{refusal}");
}

#[test]
fn a_pick_takes_the_case_of_the_value() {
    let [listed, upper, lower] = ["Margaret", "MARGARET", "margaret"].map(|name| mask_one("first_name", name));
    assert_eq!((upper, lower), (listed.to_uppercase(), listed.to_lowercase()));
}

#[test]
fn a_full_name_agrees_with_its_parts() {
    for (given, family) in list("en", "first_name").iter().zip(list("de", "last_name")).step_by(40) {
        let new_given = mask_one("first_name", given);
        let new_family = mask_one("last_name", &family);
        assert_eq!(mask_one("full_name", &format!("{given} {family}")), format!("{new_given} {new_family}"));
        assert_eq!(
            mask_one("full_name", &format!("{family},{given}")).replace(' ', ""),
            format!("{new_family},{new_given}")
        );
    }
}

#[test]
fn composed_values_have_their_usual_form() {
    let is_number = |word: Option<&str>| word.unwrap().parse::<u16>().is_ok();
    let values = typical("street_address", 100);
    assert!(masked("street_address", &values).iter().all(|address| is_number(address.split(' ').next())));
    assert!(
        masked(&in_locale("street_address", "de"), &values).iter().all(|address| is_number(address.rsplit(' ').next()))
    );
    assert!(masked("url", &values).iter().all(|url| url.starts_with("https://") && url.ends_with(".example")));
    let codes = masked(&in_locale("postal_code", "es"), &typical("postal_code", 100));
    assert!(codes.iter().all(|code| code.as_str() < "53" || code.starts_with(char::is_alphabetic)));
}
