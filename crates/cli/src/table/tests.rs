use super::*;

const FIELDS: [&str; 2] = ["kwh", "net_flow"];

fn load(bytes: impl AsRef<[u8]>) -> Result<Vec<Row>> {
    read(bytes.as_ref(), &FIELDS, &["Site".into(), "note".into()])
}

fn values(rows: Result<Vec<Row>>) -> Result<Vec<Vec<i64>>> {
    Ok(rows?.into_iter().map(|row| row.values).collect())
}

#[test]
fn saved_forms_agree_with_the_clean_file() {
    let clean = Ok(vec![vec![1200, -5], vec![7, 0]]);
    for text in [
        "kwh,net_flow\n1200,-5\n7,0\n",
        "kwh;net_flow\r\n1200;-5\r\n7;0",
        "kwh\tnet_flow\r1200\t-5\r7\t0\r",
        "\u{feff}sep=;\r\nkwh;net_flow\r\n1200;-5\r\n7;0\r\n",
        "\"sep=:\"\nkwh:net_flow\n1200:-5\n7:0\n",
        " Net Flow ,KWH\n-5, 1200\n0 ,+7\n",
        "\"kwh\", \"net_flow\"\n\"1200\", \"-5\"\n\"7\",\"0\"\n",
        "Totals, by site, in kWh\nYear;2024\n\nkwh;net_flow\n1200;-5\n;\n \n7;0\n;;;\n",
        "kWh\n2024 report\nkwh,net_flow\n1200,-5\n7,0\n",
        ",kwh,,net_flow,\n,1200,,-5\n,7,,0,,\n",
        "kwh,net_flow,note\n1200,-5,ok,\n7,0,,\n",
        "site,kwh,net_flow,note\nA,1200,-5,\"total outage,\r\n\"\"bad\"\"\"\nB,7,0,5\" pipe\n",
        "kwh,net_flow\n\"1,200\",\u{2212}5\n7.0,0\n",
        "kwh;net_flow\n1.200;-5,00\n7,000;0\n",
        "kwh;net_flow\n1\u{202f}200;-5\n7;-0\n",
        "kwh,net_flow\n1.200E+03,-5.000E+00\n7E+00,0E+00\n",
    ] {
        assert_eq!(values(load(text)), clean, "{text:?}");
    }
    let units = || "\u{feff}kwh\tnet_flow\r\n1200\t\u{2212}5\r\n7\t0\r\n".encode_utf16();
    assert_eq!(values(load(units().flat_map(u16::to_le_bytes).collect::<Vec<_>>())), clean);
    assert_eq!(values(load(units().flat_map(u16::to_be_bytes).collect::<Vec<_>>())), clean);
    assert_eq!(values(load(b"Z\xe4hler\nsite;kwh;net_flow\nZ\xfcrich;1200;-5\nBern;7;0\n")), clean);
}

#[test]
fn rows_are_numbered_as_in_a_spreadsheet() {
    let text = "\nTitle\n\nkwh,net_flow,note\n\n1,2,\"two\n\nlines\"\n,,\n\n\n3,4,\n";
    for text in [text.into(), text.replace('\n', "\r\n"), text.replace('\n', "\r"), format!("sep=,\n{text}")]
    {
        let numbers: Vec<_> = load(&text).unwrap().iter().map(|row| row.number).collect();
        assert_eq!(numbers, [6, 10], "{text:?}");
    }
}

#[test]
fn a_single_column_keeps_its_commas() {
    let column = |text: &str| values(read(text.as_bytes(), &["kwh"], &[]));
    assert_eq!(column("kwh\n120,00\n\n1.000\n"), Ok(vec![vec![120], vec![1000]]));
    assert_eq!(column("kwh\n1\n2\n3\n"), Ok(vec![vec![1], vec![2], vec![3]]));
    assert!(column("kwh\n1,000\n").unwrap_err().to_string().contains("ambiguous"));
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    for (text, start) in [
        (" \n,,\n", "no header"),
        ("\n\n", "the file is empty"),
        ("PK\x03\x04\x14\0", "the file is a workbook"),
        ("k\0w\0h\0", "the file is not UTF-8"),
        ("1,2\n3,4\n", "no header in the first 100 rows"),
        ("Title\nkwh,net_flow\n,\n", "there are no readings below the header in row 2"),
        ("Title\nkwh;net_flw\n1;2\n", "row 2, column net_flw: the topic has no such field"),
        ("kwh,site\n1,A\n", "row 1: the header has no column net_flow"),
        ("kwh,net_flow,KWH\n1,2,3\n", "row 1, column KWH: the column appears twice"),
        ("1,2\nkwh,net_flow\n3,4\n", "row 1: numbers above the header in row 2"),
        ("kwh\n1\nkwh,net_flow\n3,4\n", "row 2: numbers above the header in row 3"),
        ("\"Title\nkwh,net_flow\n1,2\n", "row 1, column 1: a quote is not closed"),
    ] {
        let cause = load(text).unwrap_err().to_string();
        assert!(cause.starts_with(start), "{text:?}: {cause}");
    }
    let titled = |titles| load("Title\n".repeat(titles) + "kwh,net_flow\n1,2\n");
    assert!(titled(HEADER_ROWS_MAX - 1).is_ok() && titled(HEADER_ROWS_MAX).is_err());
}

#[test]
fn a_bad_row_is_refused_by_its_number() {
    for (rows, start) in [
        ("A,1,,", "row 2, column net_flow: the value is empty"),
        (",kWh,l/s,\nA,1,2,", "row 2, column kwh: \"kWh\" is not a whole number"),
        ("A,1,2", "row 2, column note: the row ends after 3 of 4 cells"),
        ("A,1,2,,9", "row 2, column 5: the row has 5 cells and the header 4"),
        ("A,1,234,5,", "row 2, column 5: the row has 5 cells and the header 4"),
        ("A,1,2,\"x\nB,3,4,y", "row 2, column note: a quote is not closed"),
        ("A,1,2,\"x\nB,3,4,\"y\"\nC,5,6,", "row 2, column note: a quote is not closed"),
        ("A,1,2,\n\u{feff}Site,KWH,net_flow,note", "row 3: the header of row 1 is repeated"),
        ("A,1.000,2,1.5", "row 2, column kwh: \"1.000\" is ambiguous"),
        ("A,1.000,2.0,\nB,\"3,0\",4,", "row 2, column kwh: \"1.000\" is ambiguous"),
        ("A,1.200,2.0,", "row 2, column kwh: \"1.200\" has a fraction"),
        ("A,1,2,\n\nTOTAL:,1,2,", "row 4, column site: \"TOTAL:\" marks a total"),
        ("A,1,2,\n,Total,2,", "row 3, column kwh: \"Total\" marks a total"),
        ("A,1,2,\nTotal (all sites),9,9,", "row 3, column site: \"Total (all sites)\" marks a total"),
        ("Grand Total,1,2,\nA,1,2,", "row 2, column site: \"Grand Total\" marks a total"),
        ("A,1,2,\nNorth total,1,2,\nB,5,5,", "row 3, column site: \"North total\" marks a total"),
        ("A,1,2,\nB,3,4,\nC,5,6,\n,9,12,", "row 5: the last row looks like a total"),
    ] {
        let cause = load(format!("site,kwh,net_flow,note\n{rows}\n")).unwrap_err().to_string();
        assert!(cause.starts_with(start), "{rows:?}: {cause}");
    }
}

#[test]
fn other_columns_are_skipped_only_when_ignored() {
    for (name, start) in [("Remarks", "row 1, column Remarks: "), ("", "row 2, column 1: ")] {
        let text = format!("{name},kwh,net_flow\n0,1,2\n");
        let error = load(&text).unwrap_err();
        assert!(error.to_string().starts_with(start), "{error}");
        assert!(error.hint().unwrap().ends_with(&format!("--ignore-column \"{name}\"")));
        assert_eq!(values(read(text.as_bytes(), &FIELDS, &[name.into()])), Ok(vec![vec![1, 2]]));
    }
    let error = read(b"kwh,net_flow\n1,2\n", &FIELDS, &["KWH".into()]).unwrap_err();
    assert!(error.to_string().ends_with("which is a field"));
}

#[test]
fn echoed_text_is_short_and_harmless() {
    let noise = "x\x1b[2J\u{202e}é".repeat(1000);
    for text in [format!("kwh,net_flow\n1,{noise}\n"), format!("kwh,net_flow,{noise}\n"), noise] {
        let error = load(text).unwrap_err();
        for line in [&error.to_string(), error.hint().unwrap()] {
            assert!(line.len() < 250 && !line.contains(['\x1b', '\u{202e}']), "{line:?}");
        }
    }
}

#[test]
fn spellings_of_one_number_agree() {
    for (value, spellings) in [
        (120, &["+120", " 120 ", "0120", "120.0", "120,00", "1.20E+02", "1,200e2"][..]),
        (-1234, &["\u{2212}1234", "-1 234", "-1\u{a0}234,000", "-1'234", "-1,234.00", "-1234.000"]),
        (1_234_567, &["1,234,567", "1.234.567", "1\u{2019}234\u{2019}567", "12,34,567", "1 234\u{2009}567"]),
        (0, &["-0", "0.000", "0,000"]),
        (i64::MIN, &["-9223372036854775808"]),
        (i64::MAX, &["9,223,372,036,854,775,807.0"]),
    ] {
        spellings.iter().for_each(|text| assert_eq!(integer(text), Ok(value), "{text}"));
    }
}

#[test]
fn a_doubtful_number_says_why() {
    for (why, spellings) in [
        ("ambiguous", &["1,000", "1.000", "-12.500"][..]),
        ("fraction", &["1.5", "0,500", "1,234.56", "1234,567", "1.25E+01"]),
        ("scientific", &["1.2E+11", "1e1", "1,23457E+11", "5.0E-01", "1.0e99999999999999999999"]),
        ("64-bit", &["9223372036854775808", "-9223372036854775809"]),
        ("accounting", &["(5)", "5-", "-"]),
        ("not UTF-8", &["1\u{fffd}234"]),
        ("empty", &["", " "]),
        ("not a whole", &["NaN", "#DIV/0!", "--5", "+-5", "12 34", "1.2.2024", "1,234 567", "1\t234", "5%"]),
    ] {
        for text in spellings {
            assert!(integer(text).unwrap_err().to_string().contains(why), "{text}");
        }
    }
}
