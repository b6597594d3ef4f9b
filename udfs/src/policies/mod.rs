//! The catalogue of policies. Each policy has one file, which is declared here as a module and listed in `POLICIES`.

pub(crate) mod bucket;
pub(crate) mod ca_sin;
pub(crate) mod city;
pub(crate) mod company;
pub(crate) mod constant;
pub(crate) mod country;
pub(crate) mod credit_card;
pub(crate) mod custom;
pub(crate) mod date_age;
pub(crate) mod date_shift;
pub(crate) mod email;
pub(crate) mod es_nif;
pub(crate) mod first_name;
pub(crate) mod format_preserving;
pub(crate) mod fr_nir;
pub(crate) mod full_name;
pub(crate) mod hash;
pub(crate) mod iban;
pub(crate) mod ip_address;
pub(crate) mod it_fiscal_code;
pub(crate) mod job_title;
pub(crate) mod json;
pub(crate) mod keep;
pub(crate) mod last_name;
pub(crate) mod lookup;
pub(crate) mod mac_address;
pub(crate) mod noise;
pub(crate) mod password;
pub(crate) mod phone;
pub(crate) mod place;
pub(crate) mod postal_code;
pub(crate) mod prose;
pub(crate) mod redact;
pub(crate) mod regex_replace;
pub(crate) mod region;
pub(crate) mod set_null;
pub(crate) mod shuffle;
pub(crate) mod sql;
pub(crate) mod street_address;
pub(crate) mod text;
pub(crate) mod uk_nino;
pub(crate) mod url;
pub(crate) mod us_ssn;
pub(crate) mod username;
pub(crate) mod uuid;

pub static POLICIES: &[&crate::Policy] = &[
    &format_preserving::POLICY,
    &email::POLICY,
    &phone::POLICY,
    &credit_card::POLICY,
    &us_ssn::POLICY,
    &ca_sin::POLICY,
    &uk_nino::POLICY,
    &es_nif::POLICY,
    &fr_nir::POLICY,
    &it_fiscal_code::POLICY,
    &iban::POLICY,
    &uuid::POLICY,
    &ip_address::POLICY,
    &mac_address::POLICY,
    &custom::POLICY,
    &first_name::POLICY,
    &last_name::POLICY,
    &full_name::POLICY,
    &username::POLICY,
    &company::POLICY,
    &job_title::POLICY,
    &street_address::POLICY,
    &place::POLICY,
    &city::POLICY,
    &region::POLICY,
    &postal_code::POLICY,
    &country::POLICY,
    &url::POLICY,
    &date_shift::POLICY,
    &date_age::POLICY,
    &noise::POLICY,
    &bucket::POLICY,
    &hash::POLICY,
    &password::POLICY,
    &redact::POLICY,
    &constant::POLICY,
    &set_null::POLICY,
    &keep::POLICY,
    &lookup::POLICY,
    &shuffle::POLICY,
    &regex_replace::POLICY,
    &prose::POLICY,
    &text::POLICY,
    &json::POLICY,
    &sql::POLICY,
];
