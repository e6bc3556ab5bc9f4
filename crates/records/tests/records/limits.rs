//! Limits at their edges and just past them.

use super::*;

#[test]
fn a_columns_name_may_take_4_096_bytes() {
    let table = |size| format!("{},b\n1,2\n", "a".repeat(size));
    assert_eq!(rows(table(4096)), ["1 2"]);
    assert_refused(table(4097), Some(1), "longer than 4096 bytes");
}

#[test]
fn a_title_may_have_40_rows() {
    let table = |rows| format!("{}a,b\n1,2\n3,4\n", "Title\n".repeat(rows));
    assert_eq!(rows(table(40)), ["1 2", "3 4"]);
    assert_eq!(names(&open(table(41), &Options::default()).unwrap()), ["Title"]);
}

#[test]
fn the_rows_that_type_a_column_take_about_256_mib() {
    // Short words are soon seen to be no number or date, which keeps a debug build quick.
    let row = format!("1,{}\n", "e ex".repeat(1 << 18));
    let kind = |rows| {
        let table = open(format!("a,b\n{}007,x\n", row.repeat(rows)), &Options::default());
        table.unwrap().columns()[0].kind()
    };
    assert_eq!([kind(255), kind(256)], [Some(ColumnType::Text), Some(ColumnType::Integer)]);
}
