//! Parquet in and tables out, against DuckDB and the layouts in Parquet's specification.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use cloister_records::OutputCell::{self, Bool, Float, Int, Json, Null, Text};
use cloister_records::{ColumnType, Lines, Options, Table, TableFormat, TableSet, TableWriter};
use parquet::data_type::{Int32Type, Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::{assert_refused, drain, names, open, rows, rows_with, typed};

/// Runs SQL in a folder, and returns the rows that it prints.
fn duckdb(folder: &Path, sql: &str) -> String {
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/tools/duckdb/bin/duckdb");
    let sql = format!("SET autoinstall_known_extensions = false; {sql}");
    let mut command = Command::new(program);
    let output = command.args(["-list", "-noheader", "-c", &sql]).current_dir(folder).output();
    let output = output.expect("DuckDB, which .ci/run installs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn from_duckdb(query: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    duckdb(folder.path(), &format!("COPY ({query}) TO 'a.parquet'"));
    std::fs::read(folder.path().join("a.parquet")).unwrap()
}

type Results<'a> = [(OutputCell<'a>, &'a [(&'a str, OutputCell<'a>)])];

fn written(format: TableFormat, results: &Results<'_>) -> Vec<u8> {
    let (mut table, mut bytes) = (TableWriter::new(format).unwrap(), Vec::new());
    results.iter().for_each(|(key, fields)| table.push(*key, fields.iter().copied()).unwrap());
    table.finish(&mut bytes).unwrap();
    bytes
}

/// A file of one primitive column, from its values, definition levels and repetition levels.
fn with_levels<T: parquet::data_type::DataType>(
    field: &str,
    values: &[T::T],
    levels: [&[i16]; 2],
) -> Vec<u8> {
    let schema = parse_message_type(&format!("message m {{ {field} }}")).unwrap();
    let mut file =
        SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, Some(levels[0]), Some(levels[1])).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

const RESULTS: &Results<'_> = &[
    (
        Text("=AA"),
        &[
            ("n", Int(1)),
            ("mean", Int(2)),
            ("id", Int(i64::MAX)),
            ("via", Json("[\"a\",1]")),
            ("key", Bool(true)),
        ],
    ),
    (
        Text("a,\"b\"\n"),
        &[("mean", Float(0.1 + 0.2)), ("n", Int(-2)), ("id", Float(0.5)), ("via", Text("x"))],
    ),
    (Text("é"), &[("value", Int(7)), ("n", Null)]),
];

#[test]
#[ignore = "needs ../shared/data and DuckDB"]
fn the_flights_are_the_same_in_csv_and_in_parquet_of_each_compression() {
    let folder = tempfile::tempdir().unwrap();
    let csv = crate::real_data::data("flights/nycflights13-jan-oct.csv.gz");
    let expected = drain(Table::open(&csv, &Options::default()).unwrap()).unwrap();
    assert!(expected.len() > 250_000);
    for how in ["snappy", "zstd, PARQUET_VERSION v2", "gzip, ROW_GROUP_SIZE 5000", "uncompressed"] {
        let query = format!("FROM read_csv('{}', nullstr = ['NA', ''])", csv.display());
        duckdb(
            folder.path(),
            &format!("COPY ({query}) TO 'f' (FORMAT parquet, COMPRESSION {how})"),
        );
        let table = Table::open(folder.path().join("f"), &Options::default()).unwrap();
        let same = |(a, b): (&String, &String)| *a == b.replace("'NA'", "_");
        let found = drain(table).unwrap();
        assert!(found.len() == expected.len() && found.iter().zip(&expected).all(same), "{how}");
    }
}

#[test]
#[ignore = "needs DuckDB"]
fn each_of_duckdbs_types_keeps_its_value() {
    let cases = [
        ("true", "true"),
        ("(-128)::TINYINT", "-128"),
        ("4294967295::UINTEGER", "4294967295"),
        ("18446744073709551615::UBIGINT", "18446744073709551615"),
        ("0.1::FLOAT", "0.1d"),
        ("1e21::DOUBLE", "1000000000000000000000d"),
        ("-3::DOUBLE", "-3d"),
        ("'NaN'::DOUBLE", "_"),
        ("-0.05::DECIMAL(4, 2)", "-0.05d"),
        ("45::DECIMAL(12, 3)", "45d"),
        ("-12345678901234567890.123456789::DECIMAL(38, 9)", "-12345678901234567890.123456789d"),
        ("9007199254740993::DECIMAL(30, 0)", "9007199254740993"),
        ("DATE '1969-12-31'", "@1969-12-31"),
        ("TIMESTAMP '1969-12-31 23:59:59.25'", "@1969-12-31T23:59:59.25"),
        ("TIMESTAMP_NS '2024-02-29 01:02:03.000000004'", "@2024-02-29T01:02:03.000000004"),
        ("TIMESTAMP_MS '0987-06-05 04:03:00'", "@0987-06-05T04:03:00"),
        ("TIMESTAMPTZ '2024-01-01 00:30:00+01'", "@2023-12-31T23:30:00Z"),
        ("TIME '13:05:00.5'", "'13:05:00.5'"),
        ("'007'", "'007'"),
        ("'''=1'", "''=1'"),
        ("'a\\xFF'::BLOB", "'a\\xFF'"),
        ("'00112233-4455-6677-8899-aabbccddeeff'::UUID", "'00112233-4455-6677-8899-aabbccddeeff'"),
        ("'{ \"a\": [1, 2] }'::JSON", "<{\"a\":[1,2]}>"),
        ("MAP {1: DATE '2024-01-02'}", "<{\"1\":\"2024-01-02\"}>"),
        ("NULL", "_"),
    ];
    let query: Vec<_> = (0..).zip(cases).map(|(n, case)| format!("{} AS c{n}", case.0)).collect();
    let file = from_duckdb(&format!("SELECT {}", query.join(", ")));
    assert_eq!(rows(file), [cases.map(|case| case.1).join(" ")]);
}

#[test]
#[ignore = "needs DuckDB"]
fn nested_values_with_gaps_at_each_level_are_what_duckdb_writes_as_json() {
    let gap = |n: u32, value: &str| format!("CASE WHEN i % {n} > 0 THEN {value} END");
    let item = format!("{{'x': {}, 'ys': {}}}", gap(2, "i + j"), gap(3, "range(j % 3)"));
    let list = format!("[CASE WHEN j != 2 THEN {item} END FOR j IN range(i % 5)]");
    let map = format!("MAP {{'k\"' || i: {}}}", gap(13, "[[i], [], NULL]"));
    let value = gap(17, &format!("{{'list': {}, 'map': {}}}", gap(7, &list), gap(11, &map)));
    let query = format!("SELECT {value} AS v FROM range(20000) t(i)");
    let expected = format!("SELECT coalesce('<' || to_json(v) || '>', '_') FROM ({query})");
    let expected = duckdb(&std::env::temp_dir(), &expected);
    assert!(rows(from_duckdb(&query)) == expected.lines().collect::<Vec<_>>());
}

#[test]
#[ignore = "needs DuckDB"]
fn what_cannot_be_read_is_named_with_its_remedy() {
    let file = from_duckdb("SELECT unnest([1, 'inf'::DOUBLE]) AS x");
    assert_refused(&file, Some(2), "column \"x\": \"inf\" is out of range; pass --missing inf");
    let mut options = Options::default();
    options.missing.push("inf".into());
    assert_eq!(rows_with(&file, &options), ["1d", "_"]);

    let file = from_duckdb("SELECT 99999999999999999999::DECIMAL(20, 0) AS id");
    assert_refused(&file, Some(1), "--type id=text");
    assert_eq!(rows_with(&file, &typed("id", ColumnType::Text)), ["'99999999999999999999'"]);

    assert_refused(from_duckdb("SELECT 'infinity'::DATE AS d"), Some(1), "--missing infinity");
    assert_refused(from_duckdb("SELECT INTERVAL 1 DAY AS i"), None, "\"i\": an interval cannot");
    let folder = tempfile::tempdir().unwrap();
    duckdb(folder.path(), "COPY (SELECT 1) TO 'a.parquet' (COMPRESSION brotli)");
    assert_refused(std::fs::read(folder.path().join("a.parquet")).unwrap(), None, "BROTLI; write");
}

#[test]
#[ignore = "needs DuckDB"]
fn duckdb_reads_the_tables_that_are_written() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a.csv", "a.jsonl", "a.parquet"] {
        let path = folder.path().join(name);
        let mut table = TableWriter::new(TableFormat::of(&path).unwrap()).unwrap();
        for n in 0..400_000 {
            let (key, pair) = (format!("k{n}"), format!("[{n},1]"));
            let fields = [("n", Int(n)), ("half", Float(n as f64 / 2.0)), ("pair", Json(&pair))];
            table.push(Text(&key), fields).unwrap();
        }
        table.finish(std::fs::File::create(path).unwrap()).unwrap();
        let query = format!(
            "SELECT count(*), typeof(min(n)), typeof(min(half)) FROM '{name}' \
             WHERE key = 'k' || n AND half * 2 = n AND pair::JSON::BIGINT[] = [n, 1]"
        );
        assert_eq!(duckdb(folder.path(), &query), "400000|BIGINT|DOUBLE\n", "{name}");
    }
}

#[test]
fn results_become_columns_and_keep_their_values_in_each_format() {
    let text = |format| String::from_utf8(written(format, RESULTS)).unwrap();
    let csv = "key,id,mean,n,value,value.key,via\n\
               '=AA,9223372036854775807,2,1,,true,\"[\"\"a\"\",1]\"\n\
               \"a,\"\"b\"\"\n\",0.5,0.30000000000000004,-2,,,x\n\
               é,,,,7,,\n";
    assert_eq!(text(TableFormat::Csv), csv);
    assert!(text(TableFormat::JsonLines).ends_with("\n{\"key\":\"é\",\"value\":7,\"n\":null}\n"));
    let expected = [
        "'=AA' 9223372036854775807 2d 1 _ true <[\"a\",1]>",
        "'a,\"b\"\n' 0.5d 0.30000000000000004d -2 _ _ 'x'",
        "'é' _ _ _ 7 _ _",
    ];
    assert_eq!(rows(written(TableFormat::Parquet, RESULTS)), expected);
}

#[test]
fn no_results_make_an_empty_table_and_an_unknown_ending_is_refused() {
    assert_eq!(written(TableFormat::Csv, &[]), b"key,value\n");
    let table = open(written(TableFormat::Parquet, &[]), &Options::default()).unwrap();
    assert_eq!(names(&table), ["key", "value"]);
    assert!(drain(table).unwrap().is_empty());
    assert_eq!(TableFormat::of(Path::new("A.CSV")).unwrap(), TableFormat::Csv);
    let error = TableFormat::of(Path::new("a.xlsx")).unwrap_err().to_string();
    assert_eq!(error, "a.xlsx: the name must end in .csv, .jsonl or .parquet");
}

#[test]
fn results_may_have_16_384_columns() {
    let mut table = TableWriter::new(TableFormat::Csv).unwrap();
    let names: Vec<_> = (1..16_384).map(|n| n.to_string()).collect();
    table.push(Null, names.iter().map(|name| (&**name, Null))).unwrap();
    let error = table.push(Null, [("0", Null)]).unwrap_err();
    assert!(error.to_string().contains("more than 16384 columns"));
}

#[test]
fn the_lists_and_times_of_older_writers_are_read() {
    let read = |field: &str, definitions: &[i16]| {
        rows(with_levels::<Int32Type>(field, &[1, 2], [definitions, &[0, 1, 0]]))
    };
    let list = |entry: &str| read(&format!("required group a (LIST) {{ {entry} }}"), &[1, 1, 0]);
    assert_eq!(read("repeated int32 a;", &[1, 1, 0]), ["<[1,2]>", "<[]>"]);
    assert_eq!(list("repeated int32 element;"), ["<[1,2]>", "<[]>"]);
    assert_eq!(list("repeated group bag { required int32 x; }"), ["<[1,2]>", "<[]>"]);
    for name in ["array", "a_tuple"] {
        let entry = format!("repeated group {name} {{ required int32 x; }}");
        assert_eq!(list(&entry), ["<[{\"x\":1},{\"x\":2}]>", "<[]>"]);
    }
    let mut noon = Int96::new();
    let nanos = 12 * 3600 * 1_000_000_000_u64;
    noon.set_data(nanos as u32, (nanos >> 32) as u32, 2_451_545);
    let file = with_levels::<Int96Type>("required int96 at;", &[noon], [&[0], &[0]]);
    assert_eq!(rows(file), ["@2000-01-01T12:00:00Z"]);
}

#[test]
fn a_column_has_one_type_in_parquet_and_csv_and_a_stated_type_applies() {
    let parquet = written(TableFormat::Parquet, &[(Int(10001), &[("value", Text("13/02/2024"))])]);
    assert_eq!(rows_with(&parquet, &typed("VALUE", ColumnType::Date)), ["10001 @2024-02-13"]);
    let folder = tempfile::tempdir().unwrap();
    let paths = ["a.parquet", "b.csv"].map(|name| folder.path().join(name));
    std::fs::write(&paths[0], parquet).unwrap();
    std::fs::write(&paths[1], "Key,n\n02139,1\n").unwrap();
    let tables = TableSet::of(&paths, &Options::default());
    let found: Vec<_> = tables.flat_map(|table| drain(table.unwrap()).unwrap()).collect();
    assert_eq!(found, ["'10001' '13/02/2024'", "'02139' 1"]);
}

#[test]
fn parquet_is_refused_as_text_and_from_a_pipe() {
    let (bytes, mut file) = (written(TableFormat::Parquet, &[]), tempfile::NamedTempFile::new());
    file.as_mut().unwrap().write_all(&bytes).unwrap();
    let as_text = Lines::open(file.as_ref().unwrap().path())
        .and_then(|mut lines| lines.next_line().map(drop));
    let piped = Table::from_reader("pipe", std::io::Cursor::new(bytes), &Options::default());
    for error in [as_text.unwrap_err(), piped.unwrap_err()] {
        assert!(error.to_string().contains("only as a table, and not from a pipe"), "{error}");
    }
}

#[test]
fn a_cut_or_altered_file_gives_rows_or_an_error_and_never_a_panic() {
    let list = "optional group a (LIST) { repeated group list { optional int32 element; } }";
    let nested = with_levels::<Int32Type>(list, &[1, 2], [&[3, 2, 3, 0, 1], &[0, 1, 1, 0, 0]]);
    for file in [written(TableFormat::Parquet, RESULTS), nested] {
        assert_refused(&file[..file.len() - 1], None, "cut short or damaged");
        let mut refused = 0;
        for (at, flip) in (0..file.len()).flat_map(|at| [(at, 0x02), (at, 0x81)]) {
            let mut altered = file.clone();
            altered[at] ^= flip;
            refused += usize::from(open(altered, &Options::default()).and_then(drain).is_err());
        }
        assert!(refused > file.len() / 4);
    }
}
