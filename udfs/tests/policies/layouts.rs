//! A value is masked the same way in any batch and in any Arrow layout.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, FixedSizeListArray, ListArray, StringArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Field, TimeUnit};
use veilflow_udfs::{ColumnSpec, Mask};

use crate::support::*;
use crate::values::{TEXT_RULES, junk, typical};

const ROWS: usize = 120;

/// Returns each rule with a flat column that has NULLs and repeated values.
fn cases() -> Vec<(&'static str, ArrayRef)> {
    let of_text = TEXT_RULES.iter().map(|&(rule, _)| (rule, column(&[typical(rule, 60), junk(rule, 16)].concat())));
    let numbers = column(&(0..100).map(|n: i64| (n.pow(4) * 7 - 50_000).to_string()).collect::<Vec<_>>());
    let mut cases: Vec<_> = of_text.chain([("text", column(&typical("email", 100)))]).collect();
    for rule in ["format_preserving", "noise", "bucket", "hash"] {
        cases.extend([DataType::Int32, DataType::Decimal128(14, 2)].map(|ty| (rule, cast(&numbers, &ty))));
    }
    for rule in ["date_shift", r#"date_age {"months": 1}"#, "bucket"] {
        let types = [DataType::Date32, DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))];
        cases.extend(types.map(|ty| (rule, cast(&column(&typical("date_age", 100)), &ty))));
    }
    let rows: UInt32Array = (0..ROWS as u32).map(|row| (row % 7 != 0).then_some(row % 100)).collect();
    cases.into_iter().map(|(rule, values)| (rule, take(&values, &rows, None).unwrap())).collect()
}

#[test]
fn the_size_of_a_batch_makes_no_difference() {
    for (rule, values) in cases() {
        let whole = masked_array(rule, &values);
        let mask = mask(rule, &ColumnSpec::of(values.data_type()));
        for size in [1, 24] {
            let batches: Vec<ArrayRef> =
                (0..ROWS).step_by(size).map(|start| mask.apply(&values.slice(start, size), &[]).unwrap()).collect();
            assert_eq!(&concat(&batches.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap(), &whole, "{rule}");
        }
        // This exceeds the chunks of 2,048 rows that kernels work in.
        let many = mask.apply(&concat(&[values.as_ref(); 19]).unwrap(), &[]).unwrap();
        assert_eq!(&many, &concat(&[whole.as_ref(); 19]).unwrap(), "{rule}");
    }
}

#[test]
fn views_and_dictionaries_mask_as_plain_columns_do() {
    for (rule, values) in cases() {
        let plain = values.data_type();
        let expected = masked_array(rule, &values);
        let mut layouts = vec![DataType::Dictionary(DataType::Int16.into(), plain.clone().into())];
        if *plain == DataType::Utf8 {
            layouts.extend([DataType::LargeUtf8, DataType::Utf8View]);
        }
        for layout in layouts {
            let masked = masked_array(rule, &cast(&values, &layout).slice(3, 100));
            assert_eq!(&cast(&masked, plain), &expected.slice(3, 100), "{rule} on {layout}");
        }
    }
}

#[test]
fn the_elements_of_lists_mask_as_plain_columns_do() {
    let item = |values: &ArrayRef| Arc::new(Field::new_list_field(values.data_type().clone(), true));
    let nulls = |len: usize| Some((0..len).map(|row| row % 5 != 2).collect::<NullBuffer>());
    let list = |values: ArrayRef| -> ArrayRef {
        let lengths = [0, 1, 3].repeat(values.len() / 4);
        Arc::new(ListArray::new(
            item(&values),
            OffsetBuffer::from_lengths(lengths.clone()),
            values,
            nulls(lengths.len()),
        ))
    };
    let pairs =
        |values: ArrayRef| -> ArrayRef { Arc::new(FixedSizeListArray::new(item(&values), 2, values, nulls(60))) };
    let layouts: [&dyn Fn(ArrayRef) -> ArrayRef; 4] = [&list, &pairs, &|values| list(pairs(values)), &|values| {
        cast(&list(values.clone()), &DataType::LargeList(item(&values)))
    }];
    for (rule, values) in cases() {
        let expected = masked_array(rule, &values);
        for layout in layouts {
            let masked = masked_array(rule, &layout(values.clone()).slice(4, 30));
            assert_eq!(&masked, &layout(expected.clone()).slice(4, 30), "{rule}");
        }
    }
}

#[test]
fn a_dictionary_counts_the_rows_that_are_invalid_and_not_its_entries() {
    let layout = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
    let values = cast(&column(&["unused", "nobody", "a@example.org", "nobody", "nobody"]), &layout);
    let counting = mask("email", &ColumnSpec::text());
    counting.apply(&values.slice(1, 4), &[]).unwrap();
    assert_eq!(counting.invalid_count(), 3);
    assert!(mask(r#"email {"invalid": "fail"}"#, &ColumnSpec::text()).apply(&values.slice(2, 1), &[]).is_ok());
}

#[test]
fn bytes_that_a_null_hides_are_gone() {
    let (offsets, bytes, _) = StringArray::from(vec!["canary@example.org", "a@example.org"]).into_parts();
    let values: ArrayRef = Arc::new(StringArray::new(offsets, bytes, Some(vec![false, true].into())));
    for (rule, _) in TEXT_RULES {
        let masked = masked_array(rule, &values);
        assert!(!String::from_utf8_lossy(masked.as_string::<i32>().value_data()).contains("canary"), "{rule}");
    }
}

#[test]
fn text_that_is_not_utf8_is_masked_and_stays_distinct() {
    let values: [&[u8]; 4] = [b"canary@example.org", b"canary\xe9@example.org", b"canary\xe8@example.org", b"\xff\xfe"];
    let masked = Mask::new(&rule("email"), &ColumnSpec::text(), &KEY).unwrap();
    let masked = masked.apply(&(Arc::new(BinaryArray::from_iter_values(values)) as ArrayRef), &[]).unwrap();
    assert_eq!(masked.data_type(), &DataType::Binary);
    let masked = texts(&masked);
    assert_eq!(masked[0], mask_one("email", "canary@example.org"));
    assert!(distinct(&masked) == 4 && !masked.concat().contains("canary"), "{masked:?}");
}
