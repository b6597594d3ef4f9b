//! Simple reference validators that share no code with the policies. Each takes upper-case text with no separators.

fn is_digits(code: &str) -> bool {
    !code.is_empty() && code.bytes().all(|byte| byte.is_ascii_digit())
}

fn number(digits: &str) -> u64 {
    digits.parse().unwrap()
}

pub fn luhn(code: &str) -> bool {
    let weighted = |(place, digit): (usize, u8)| match u32::from(digit - b'0') {
        digit if place % 2 == 0 => digit,
        digit => [0, 2, 4, 6, 8, 1, 3, 5, 7, 9][digit as usize],
    };
    is_digits(code) && code.bytes().rev().enumerate().map(weighted).sum::<u32>() % 10 == 0
}

pub fn credit_card(code: &str) -> bool {
    (12..=19).contains(&code.len()) && luhn(code)
}

pub fn brand(card: &str) -> &'static str {
    match number(&card[..4]) {
        4000..=4999 => "Visa",
        5100..=5599 | 2221..=2720 => "Mastercard",
        3400..=3499 | 3700..=3799 => "American Express",
        3000..=3059 | 3600..=3699 | 3800..=3999 => "Diners Club",
        3528..=3589 => "JCB",
        6011 | 6440..=6599 => "Discover",
        6200..=6299 => "UnionPay",
        2200..=2204 => "Mir",
        5018 | 5020 | 5038 | 5893 | 6304 | 6759 | 6761..=6763 => "Maestro",
        _ => "none",
    }
}

pub fn us_ssn(code: &str) -> bool {
    code.len() == 9
        && is_digits(code)
        && !["000", "666", "9"].iter().any(|area| code.starts_with(area))
        && &code[3..5] != "00"
        && &code[5..] != "0000"
}

pub fn ca_sin(code: &str) -> bool {
    code.len() == 9 && luhn(code) && !code.starts_with(['0', '8'])
}

pub fn uk_nino(code: &str) -> bool {
    code.len() >= 8
        && code[..2].chars().all(|letter| letter.is_ascii_uppercase() && !"DFIQUV".contains(letter))
        && &code[1..2] != "O"
        && !["BG", "GB", "KN", "NK", "NT", "TN", "ZZ"].contains(&&code[..2])
        && is_digits(&code[2..8])
        && ["", "A", "B", "C", "D"].contains(&&code[8..])
}

pub fn es_nif(code: &str) -> bool {
    if code.len() != 9 || !is_digits(&code[1..8]) {
        return false;
    }
    let kind = &code[..1];
    let digits = &code[1..8];
    let check = &code[8..];
    let personal = |first: &str| {
        "TRWAGMYFPDXBNJZSQVHLCKE".find(check) == Some((number(&format!("{first}{digits}")) % 23) as usize)
    };
    match kind {
        "X" | "K" | "L" | "M" => personal("0"),
        "Y" => personal("1"),
        "Z" => personal("2"),
        "I" | "O" | "T" => false,
        _ if is_digits(kind) => personal(kind),
        _ => luhn(&format!("{digits}{}", "JABCDEFGHI".find(check).map_or(check.into(), |digit| digit.to_string()))),
    }
}

pub fn fr_nir(code: &str) -> bool {
    if code.len() != 15 {
        return false;
    }
    let code = match &code[5..7] {
        "2A" => code.replacen("2A", "19", 1),
        "2B" => code.replacen("2B", "18", 1),
        _ => code.into(),
    };
    is_digits(&code)
        && "123478".contains(&code[..1])
        && matches!(number(&code[3..5]), 1..=12 | 20..=99)
        && &code[7..10] != "000"
        && &code[10..13] != "000"
        && 97 - number(&code[..13]) % 97 == number(&code[13..])
}

pub fn it_fiscal_code(code: &str) -> bool {
    if code.len() != 16 {
        return code.len() == 11 && luhn(code) && !code.starts_with("0000000");
    }
    let index = |symbol: char| symbol.to_digit(10).unwrap_or_else(|| symbol as u32 - 'A' as u32) as usize;
    let weight = |(place, symbol)| match place % 2 {
        0 => index(b"BAFHJNPRTVCESULDGIMOQKWZYX"[index(symbol)].into()),
        _ => index(symbol),
    };
    let check = char::from(b'A' + (code[..15].chars().enumerate().map(weight).sum::<usize>() % 26) as u8);
    let digits = |part: &str| {
        let digit = |symbol: char| "LMNPQRSTUV".find(symbol).map_or(symbol, |digit| char::from(b'0' + digit as u8));
        part.chars().map(digit).collect::<String>().parse::<u32>().ok()
    };
    let birth = || {
        let month = "ABCDEHLMPRST".find(&code[8..9])? as u32 + 1;
        let day = digits(&code[9..11])?;
        chrono::NaiveDate::from_ymd_opt(
            2000 + digits(&code[6..8])? as i32,
            month,
            if day > 40 { day - 40 } else { day },
        )
    };
    code[..6].chars().all(|letter| letter.is_ascii_uppercase())
        && birth().is_some()
        && "ABCDEFGHILMZ".contains(&code[11..12])
        && digits(&code[12..15]) > Some(0)
        && code.ends_with(check)
}

pub fn iban(code: &str) -> bool {
    if !(15..=34).contains(&code.len()) || !is_digits(&code[2..4]) || code[..2].contains(char::is_numeric) {
        return false;
    }
    let digits: String =
        code[4..].chars().chain(code[..4].chars()).map(|c| c.to_digit(36).unwrap().to_string()).collect();
    (2..=98).contains(&number(&code[2..4]))
        && digits.bytes().fold(0, |rest, digit| (rest * 10 + u32::from(digit - b'0')) % 97) == 1
}
