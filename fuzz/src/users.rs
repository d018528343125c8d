//! A gateway's users file and passwords file.

use veilbus_envelope::Result;
use veilbus_gateway::users_file::{Line, parse_passwords, parse_users};

use crate::Parser;

/// Every password and every hash of the samples holds this word, and no error may.
const SECRET: &str = "sesame";

pub fn parsers() -> Vec<Parser> {
    let digest = SECRET.repeat(14) + "AA==";
    let passwords = [
        format!("lamp:$6$sesamesesameAAAA${digest}\n# the hall\n"),
        format!("Bob's door:$7$101$sesamesesameAAAA${digest}\r\n"),
        "fan:$argon2id$v=19$m=47104,t=1,p=1$sesamesesame$sesamesesamesesamesesame".into(),
    ];
    let users = [
        "lamp 'open sesame' publish=a/# subscribe=+/b # hall\r\n0a:1b - subscribe=#\n".into(),
        r#"lamp sesame\x\ "\"\$" publish=\$SYS/\#"#.into(),
        format!("{} publish=a\nlamp $6$sesamesesameAAAA${digest} subscribe=b", passwords[2]),
    ];
    vec![
        Parser::new("users file", users, |bytes| is_accepted(parse_users, bytes)),
        Parser::new("passwords file", passwords, |bytes| is_accepted(parse_passwords, bytes)),
    ]
}

fn is_accepted(parse: fn(&[u8]) -> Result<Vec<Line>>, bytes: &[u8]) -> bool {
    let lines = match parse(bytes) {
        Ok(lines) => lines,
        Err(refusal) => {
            assert!(!refusal.to_string().contains(SECRET), "an error quotes the file");
            return false;
        }
    };
    assert!(lines.iter().all(|line| !line.name.is_empty()));
    if let Ok(text) = str::from_utf8(bytes) {
        let saved =
            format!("\u{feff}{}", text.strip_prefix('\u{feff}').unwrap_or(text).replace('\n', "\r\n"));
        let utf_16: Vec<_> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert!(parse(&utf_16).unwrap() == lines, "the file means something else once Windows has saved it");
    }
    true
}
