//! The kinds of personal and secret data, the names that people give them, and the rules that mask them.

use super::profile::{Profile, Shape};

pub struct Category {
    pub holds: &'static str,
    /// Each a policy's name or a rule in JSON, best first.
    pub rules: &'static [&'static str],
    /// Runs of a name's words, joined, in lower case and with no accents. One that ends in `*` also counts inside a
    /// longer word.
    pub terms: &'static str,
    /// Terms that count only in a table about people, or beside a word for a person.
    pub person_terms: &'static str,
    /// Whether values could be of this category, so that a name may put them here.
    pub admits: fn(&Profile) -> bool,
    pub reach: Reach,
}

/// What a category says of its table, and where it counts.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Reach {
    /// Things have it too, as a product has a description.
    Contextual,
    /// Things have it too, but a table that has it and is not known to be of things is taken to be about people.
    Locating,
    /// It is personal or secret in any table.
    Anywhere,
    /// Its table's rows are people.
    Identity,
}

impl PartialEq for Category {
    fn eq(&self, other: &Self) -> bool {
        self.holds == other.holds
    }
}

const fn of(
    holds: &'static str,
    reach: Reach,
    admits: fn(&Profile) -> bool,
    rules: &'static [&'static str],
) -> Category {
    Category { holds, rules, terms: "", person_terms: "", admits, reach }
}

/// For a category that no name leads to.
const fn unnamed(holds: &'static str, rules: &'static [&'static str]) -> Category {
    of(holds, Reach::Contextual, |_| true, rules)
}

use Reach::{Anywhere, Contextual, Identity, Locating};

fn has_words(profile: &Profile) -> bool {
    profile.is_text() && matches!(profile.shape, Shape::Empty | Shape::Text | Shape::Prose)
}

fn has_digits(profile: &Profile, least: usize) -> bool {
    let has_enough = |value: &str| value.bytes().filter(u8::is_ascii_digit).count() >= least;
    profile.shape == Shape::Empty || !profile.is_time() && profile.any(has_enough)
}

fn is_identifier(profile: &Profile) -> bool {
    profile.shape == Shape::Empty
        || !profile.is_time() && !profile.is_plain_words() && profile.any(|value| value.len() > 3)
}

fn is_long_number(profile: &Profile) -> bool {
    has_digits(profile, 6)
}

fn is_day(profile: &Profile) -> bool {
    profile.is_time() || has_digits(profile, 2)
}

fn is_amount(profile: &Profile) -> bool {
    profile.shape != Shape::Flag && has_digits(profile, 1)
}

const SCRAMBLE: &str = "format_preserving";
/// A key of a table keeps its values apart by the second.
const REPLACE: &[&str] = &["prose", SCRAMBLE];

pub static SECRET: Category = Category {
    terms: "password* passwd* passphrase* passcode pwd pw pwhash pswd pswrd psw pass passwort* kennwort* kwhash \
            motdepasse* mdp contrasena* senha wachtwoord* haslo losenord parolachiave paroladordine secret secrets \
            geheim* secreto segreto token tokens jwt apikey* accesskey* privatekey* secretkey* signingkey \
            encryptionkey licensekey sessionkey sessionid sessiontoken authkey authcode activationkey activationcode \
            verificationcode resetkey resetcode accesscode credential* salt pin pincode otp otpseed totp totpkey \
            twofatotpkey recoverycode* backupcode* securityanswer* secretanswer cookie cvv cvc connectionstring* \
            noncekey loggedinkey palavrapasse losen adgangskode passord salasana heslo",
    person_terms: "clave",
    ..of("passwords, keys or tokens", Anywhere, is_identifier, &["hash", SCRAMBLE])
};
pub static EMAIL: Category = Category {
    terms: "email* emails mail emailaddr* mailaddress* mailadres* courriel* correo* mel eml emladdr epost \
            postaelettronica pec",
    ..of(
        "email addresses",
        Anywhere,
        |profile| has_words(profile) && (profile.shape == Shape::Empty || profile.any(|value| value.contains('@'))),
        &[r#"{"policy": "email", "domain": "reserved"}"#],
    )
};
pub static IP: Category = Category {
    terms: "ip ips ipv4 ipv6 ipaddr* ipadres* adresseip direccionip remoteaddr* clientaddr*",
    ..of("IP addresses", Anywhere, |profile| has_digits(profile, 4), &["ip_address"])
};
pub static MAC: Category = Category {
    terms: "mac macaddr* macadres* bssid hwaddr*",
    ..of("hardware addresses", Contextual, is_identifier, &["mac_address"])
};
pub static PHONE: Category = Category {
    terms: "phone* telephone* tel telno telnr telnum phn ph phno hph wph mobile* mob cell cellphone* fax telefax \
            msisdn telefon* telefoon* handy* rufnummer* rufnr festnetz mobil mobiel portable gsm movil celular \
            cellulare tfno tlf telf telemovel whatsapp pager telefone* telefono* komorka puhelin* beeper",
    ..of("phone numbers", Locating, is_long_number, &["phone"])
};
pub static CARD: Category = Category {
    terms: "creditcard* cardnumber* cardnum cardno cardnr card cc ccn ccnum ccnumber pan debitcard* kreditkarte* \
            kartennummer* cartebancaire* numerocarte* numcarte tarjeta* cartadicredito",
    ..of("payment card numbers", Anywhere, |profile| has_digits(profile, 12), &["credit_card"])
};
pub static IBAN: Category = Category { terms: "iban", ..of("IBANs", Anywhere, is_identifier, &["iban"]) };
pub static SSN: Category = Category {
    terms: "ssn ssno ssnbr ssnum socialsecurity* socsec",
    ..of("US Social Security numbers", Identity, is_long_number, &["us_ssn"])
};
pub static SIN: Category = Category {
    terms: "sin socialinsurance*",
    ..of("Canadian Social Insurance Numbers", Identity, is_long_number, &["ca_sin"])
};
pub static NINO: Category = Category {
    terms: "nino ninumber nationalinsurance*",
    ..of("UK National Insurance numbers", Identity, is_long_number, &["uk_nino"])
};
pub static NIF: Category =
    Category { terms: "nif dni nie", ..of("Spanish tax numbers", Anywhere, is_long_number, &["es_nif"]) };
pub static NIR: Category = Category {
    terms: "nir numsecu numerosecu* securitesociale* secu",
    ..of("French social security numbers", Identity, is_long_number, &["fr_nir"])
};
pub static FISCAL_CODE: Category = Category {
    terms: "codicefiscale* codfisc* fiscalcode*",
    ..of("Italian fiscal codes", Anywhere, is_identifier, &["it_fiscal_code"])
};
pub static IDENTIFIER: Category = Category {
    terms: "passport* nationalid* nationalnumber taxid* taxnumber* taxno tin idcard* idnumber identitynumber \
            driverslicense* driverlicense* drivinglicence* licenseplate* numberplate* accountnumber* accountno acctno \
            acctnum acctnbr bankaccount* mrn medicalrecord* nhsnumber nhsno policynumber policyno insurancenumber \
            advertisingid idfa gaid reisepass* ausweis* steuernummer* steuerid steuernr sozialversicherung* svnr rvnr \
            versichertennummer* kontonummer* kontonr fuhrerschein* fuehrerschein* passeport* numerocompte* rib \
            pasaporte* numerocuenta* seguridadsocial* nuss cpf curp bsn sofinr sofinummer burgerservicenummer* \
            rekeningnummer* rekeningnr paspoort* passaporto personnummer pesel aadhaar ahv pps personnr fodselsnummer \
            cpr cprnr hetu rodnecislo niss nip utentenumber dowod* cartaocidadao numerosecurite* \
            tesserasanitaria* patente rijbewijs* rijksregister*",
    person_terms: "licensenumber licencenumber licenseno licno plate vin routingnumber* sortcode imei imsi iccid \
                   deviceid udid fingerprint lastfour last npi dea memberid membernumber memberno badge kennzeichen \
                   kenteken* chassis* immatriculation* matricule matricula matricola targa personalnummer* personalnr \
                   persnr kundennummer* kundennr kdnr klantnummer* klantnr polisnr polisnummer versicherungsnummer* \
                   kto konto vrm regno acc acct",
    ..of(
        "identity, account or device numbers",
        Anywhere,
        |profile| is_identifier(profile) && has_digits(profile, 2),
        &[SCRAMBLE, "uuid"],
    )
};
pub static BIRTH_DATE: Category = Category {
    terms: "birthdate* birthday* dateofbirth* birth birthyear yearofbirth yob dob bday bdate bdt born birthdt brth \
            brthdt geburtsdatum* geburtstag* geburtsjahr* gebdatum gebdat gebdtm geb geboren geboorte* datenaissance* \
            datedenaissance* naissance naiss ddn nele fechanacimiento* fechadenacimiento* nacimiento fechanac fnac \
            nac nascita natoil nato nascimento urodzenia nasc dtnasc dtnaiss fodelse* fodd fodselsdato* narozeni",
    ..of("birth dates", Identity, is_day, &[r#"{"policy": "date_shift", "days": 180, "direction": "earlier"}"#])
};
pub static DEATH_DATE: Category = Category {
    terms: "dateofdeath deathdate death dod died deceased sterbedatum* todesdatum* verstorben deces defuncion \
            fallecimiento decesso overlijden* overleden",
    ..of(
        "dates of death",
        Identity,
        |profile| profile.shape != Shape::Flag && is_day(profile),
        &[r#"{"policy": "date_shift", "days": 180, "direction": "later"}"#],
    )
};
pub static USERNAME: Category = Category {
    terms: "username* login loginname* logon logonid signon sgnon uname usrnm nickname* nicename nick screenname* \
            benutzername* nutzername* anmeldename* gebruikersnaam* inlognaam nombreusuario* nomutilisateur* \
            nomeutente createdby updatedby modifiedby changedby editedby deletedby approvedby enteredby crtby updby \
            chgby modby whodunnit",
    person_terms: "user usr handle alias aliases slug identifiant pseudo usuario utente utenza kennung benutzer",
    // One rule for every column, whatever its width and its keys, so that a login masks alike in all.
    ..of("user names", Anywhere, has_words, &[SCRAMBLE])
};
pub static FIRST_NAME: Category = Category {
    terms: "firstname* givenname* forename* middlename* fname fnm firstnm frstnm mname midnm preferredname vorname* \
            rufname prenom* primernombre nombredepila voornaam* voornamen roepnaam primeironome imie fornamn fornavn* \
            tilltalsnamn jmeno etunimi vorn vname",
    person_terms: "first given middle nombre nome",
    ..of("first names", Identity, has_words, &["first_name"])
};
pub static LAST_NAME: Category = Category {
    terms: "lastname* surname* familyname* maidenname* maiden lname lnm lastnm lstnm nachname* familienname* \
            geburtsname* gebname zuname nomdefamille* nomfamille* nomdenaissance nomusage patronyme apellido* \
            cognome* cogn sobrenome apelido achternaam* achternm meisjesnaam nazwisko efternamn efternavn* etternavn* \
            prijmeni sukunimi nachn nname",
    person_terms: "last family nom ape",
    ..of("last names", Identity, has_words, &["last_name"])
};
pub static FULL_NAME: Category = Category {
    terms: "fullname* realname* legalname* contactname* cardholder* accountholder* nameoncard emergencycontact \
            nextofkin ansprechpartner* kontoinhaber* nomcomplet* nombrecompleto* nominativo",
    person_terms: "name names nm naam displayname spouse nok attn titular titulaire namn navn nominee",
    ..of("people's names", Identity, |profile| has_words(profile) && !profile.has_companies(), &["full_name"])
};
pub static POSTAL_CODE: Category = Category {
    terms: "postalcode* postcode* zipcode* zip zp postal postcd pcode plz postleitzahl* codepostal* codigopostal* cep \
            kodpocztowy postnr postnummer psc postinumero",
    person_terms: "cp cap pc",
    ..of("postal codes", Locating, |profile| has_digits(profile, 2), &[r#"{"policy": "place", "part": "postal_code"}"#])
};
pub static CITY: Category = Category {
    terms: "city cty town locality suburb village birthplace* placeofbirth* stadt ort wohnort* geburtsort* ville \
            commune lieunaissance ciudad localidad municipio poblacion citta comune cidade woonplaats* plaats \
            geboorteplaats miasto miejscowosc localidade postort stad mesto",
    ..of("the towns of addresses", Locating, has_words, &[r#"{"policy": "place", "part": "town"}"#])
};
pub static REGION: Category = Category {
    terms: "province county stateprovince billingstate shippingstate homestate bundesland provincia provincie",
    ..of("the regions of addresses", Contextual, has_words, &[r#"{"policy": "place", "part": "region"}"#])
};
/// What a region is called too, which counts beside the other columns of an address.
pub const REGION_OR_STATUS: &str = "state st region district departement estado prov";
pub static STREET: Category = Category {
    terms: "address* addr adr street* addressline* addrline* adres* anschrift* strasse* straat* rue voie direccion* \
            domicilio* calle indirizzo residenza endereco morada ulica gatuadress* adress* gata ulice osoite",
    person_terms: "str via ad",
    ..of("street addresses", Locating, |profile| has_words(profile) && !profile.is_lower_codes(), &["street_address"])
};
pub static HOUSE_NUMBER: Category = Category {
    terms: "housenumber* houseno streetnumber streetno hausnummer* hausnr hsnr huisnummer* huisnr civico",
    person_terms: "apt apartment",
    ..of("house numbers", Locating, |profile| has_digits(profile, 1), &[SCRAMBLE])
};
pub static LATITUDE: Category = Category {
    terms: "lat latitude* breitengrad* breedtegraad latitud latitudine",
    ..of("latitudes", Contextual, is_amount, &[r#"{"policy": "noise", "amount": 0.1, "min": -90, "max": 90}"#])
};
pub static LONGITUDE: Category = Category {
    terms: "lon lng longitude* langengrad* laengengrad* lengtegraad longitud longitudine",
    ..of("longitudes", Contextual, is_amount, &[r#"{"policy": "noise", "amount": 0.1, "min": -180, "max": 180}"#])
};
pub static COORDINATES: Category = Category {
    terms: "coordinates coords coord latlon latlng latlong geo geolocation* gps geohash easting northing rechtswert \
            hochwert koordinaten coordonnees coordenadas",
    ..of("coordinates", Contextual, |profile| profile.shape != Shape::Flag, &["noise", "set_null", SCRAMBLE])
};
pub static PAY: Category = Category {
    terms: "salary* salaries wage wages netpay grosspay basepay hourlyrate payrate creditscore gehalt* lohn* salaire* \
            salario* sueldo* salaris* stipendio retribuzione vencimento* ordenado wynagrodzenie* pensja manadslon* \
            stundenlohn* stundensatz* tauxhoraire",
    person_terms: "income* pay earnings compensation bonus pension networth hrrt sal fico einkommen* monatsbrutto \
                   jahresbrutto bonitaet bonitat schufa revenu* remuneration ingresos renta inkomen* loon uurloon \
                   reddito isee ral rendimento* dochod* inkomst* salaire",
    ..of("what people earn or own", Contextual, is_amount, &["noise"])
};
pub static MEASURE: Category = Category {
    person_terms: "age bmi bloodpressure heartrate alter edad leeftijd eta",
    ..of("people's ages or measurements", Contextual, is_amount, &["noise"])
};
pub static TRAIT: Category = Category {
    terms: "gender sex ethnic* religio* sexualorientation* disabilit* diagnos* bloodtype bloodgroup marital* \
            nationalit* citizenship* geschlecht* konfession* staatsangehorigkeit* staatsangehoerigkeit* \
            familienstand* behinder* sexe nacionalidad* sexo sesso geslacht cittadinanza plec wyznanie obywatelstwo \
            narodowosc nacionalidade nazionalita nationaliteit medborgarskap",
    person_terms: "race rc rlg relg eth ethn gndr dx icd disease* illness* disabled handicap* allerg* medication* \
                   medicine med meds drug treatment symptom* hiv pregnan* smok* tobacco alcohol* diet dietary veteran \
                   criminal* convict* felony politic* party union orientation lgbt* transgender pronoun pronouns \
                   citizen immigration refugee caste indigenous salutation honorific blood abo mental* psych* kirche* \
                   kist gdb raucher* schwanger* krank* gewerkschaft* vorstraf* anrede pflegegrad civilite \
                   situationfamiliale etatcivil syndic* rqth maladie* fumeur casier genero estadocivil discapacidad* \
                   minusv* sindica* penales enfermedad* alergi* fumador statocivile invalidita cittad dieta patologi* \
                   burgerlijkestaat rookt roker geloof aanhef ziekte* kon konf nat natl herkunft famstand stancywilny \
                   niepelnospraw* deficiencia* fack civilstand schwerbeh* vegan vegetarian wheelchair sen disab dsa \
                   bes regime injury injuries lesion* blessure* verletzung* letsel condition conditions pathologie* \
                   affection dolencia aandoening* countryoforigin origincountry countryofbirth birthcountry \
                   herkunftsland geburtsland paysorigine paysnaissance paisorig* paisnacimiento geboorteland sind",
    ..of(
        "sensitive traits",
        Contextual,
        |profile| profile.shape != Shape::Prose && !profile.is_time(),
        &[r#"{"policy": "shuffle", "nulls": "move"}"#, "shuffle", "set_null"],
    )
};
pub static COMPANY: Category = Category {
    terms: "employer arbeitgeber* employeur empleador werkgever",
    person_terms: "company companyname firma entreprise societe empresa",
    ..of("people's employers", Contextual, has_words, &["company"])
};
pub static URL: Category = Category {
    terms: "avatarurl profileurl photourl linkedin* facebook* twitter* instagram*",
    person_terms: "website homepage url",
    ..of(
        "personal web addresses",
        Contextual,
        |profile| has_words(profile) && profile.most(|value| value.starts_with("http")),
        &["url"],
    )
};
pub static PROSE: Category = Category {
    terms: "note notes comment comments cmt cmnt remark remarks rmk memo message body bio biography feedback freetext \
            notiz notizen bemerkung* anmerkung* kommentar* nachricht freitext commentaire* remarque* observation \
            observations comentario* observaciones nota notas mensaje opmerking* toelichting annotazion* uwagi \
            notatka observacoes obs anteckning*",
    ..of("free text", Contextual, has_words, REPLACE)
};

pub static MENTIONS: Category = unnamed(
    "addresses, numbers or credentials among other text",
    &[r#"{"policy": "text", "common_names": true, "domain": "reserved"}"#],
);
pub static OPEN_TEXT: Category = unnamed("text that could be personal", REPLACE);
pub static OPEN_CODE: Category = unnamed("codes or numbers that could identify someone", &[SCRAMBLE, "uuid"]);
pub static OPEN_AMOUNT: Category = unnamed("numbers that could describe someone", &["noise"]);
pub static OPEN_DATE: Category = unnamed("dates that could be birthdays", BIRTH_DATE.rules);
pub static OPEN_TRAIT: Category = unnamed("codes that could be sensitive traits", TRAIT.rules);
pub static DOCUMENT: Category = unnamed(
    "documents inside a document",
    &[r#"{"policy": "json", "syntax": "any", "paths": {"$": "format_preserving"}}"#],
);
pub static ENCODED: Category = unnamed("encoded text or records", &["hash"]);
pub static BINARY: Category = unnamed("binary data", &["set_null", "hash"]);
pub static OPAQUE: Category = unnamed("values that cannot be read in parts", &["set_null"]);
pub static MARKUP: Category =
    unnamed("markup or a search vector", &["set_null", r#"{"policy": "constant", "value": ""}"#]);
pub static DATA_KEYS: Category = unnamed("keys that are data", &[SCRAMBLE]);

/// Where terms of equal length match a name, the earlier category wins.
pub static NAMED: &[&Category] = &[
    &SECRET,
    &EMAIL,
    &IP,
    &MAC,
    &PHONE,
    &CARD,
    &IBAN,
    &SSN,
    &SIN,
    &NINO,
    &NIF,
    &NIR,
    &FISCAL_CODE,
    &IDENTIFIER,
    &BIRTH_DATE,
    &DEATH_DATE,
    &USERNAME,
    &FIRST_NAME,
    &LAST_NAME,
    &FULL_NAME,
    &POSTAL_CODE,
    &CITY,
    &REGION,
    &HOUSE_NUMBER,
    &STREET,
    &LATITUDE,
    &LONGITUDE,
    &COORDINATES,
    &PAY,
    &MEASURE,
    &TRAIT,
    &COMPANY,
    &URL,
    &PROSE,
];
