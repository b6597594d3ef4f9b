//! The categories of personal and secret data, the column names that indicate them, and the rules that mask them.

use super::profile::{Profile, Shape};

pub struct Category {
    pub holds: &'static str,
    /// The rules that mask this category, best first. Each is a policy name or a rule in JSON.
    pub rules: &'static [&'static str],
    /// The terms that indicate this category in a name. A term is one or more consecutive words, joined, in lower case
    /// and without accents. A term that ends in `*` also matches inside a longer word.
    pub terms: &'static str,
    /// Terms that count only in a table about people, or next to a word for a person.
    pub person_terms: &'static str,
    /// Whether the values are plausible for this category. A matching name counts only if they are.
    pub accepts: fn(&Profile) -> bool,
    pub sensitivity: Sensitivity,
}

/// In which tables a category is sensitive, and what it implies about its table.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Sensitivity {
    /// The data is not sensitive in a table of things. For example, a product has a description.
    Contextual,
    /// The data is not sensitive in a table of things, but any other table that has it is taken to be about people.
    Locating,
    /// The data is personal or secret in any table.
    Always,
    /// The data is personal in any table, and implies that the table's rows are people.
    Identity,
}

impl PartialEq for Category {
    fn eq(&self, other: &Self) -> bool {
        self.holds == other.holds
    }
}

const fn category(
    holds: &'static str,
    sensitivity: Sensitivity,
    accepts: fn(&Profile) -> bool,
    rules: &'static [&'static str],
) -> Category {
    Category { holds, rules, terms: "", person_terms: "", accepts, sensitivity }
}

/// Defines a category that has no terms, and so is never matched by name.
const fn unnamed(holds: &'static str, rules: &'static [&'static str]) -> Category {
    category(holds, Sensitivity::Contextual, |_| true, rules)
}

use Sensitivity::{Always, Contextual, Identity, Locating};

fn has_words(profile: &Profile) -> bool {
    profile.is_text() && matches!(profile.shape, Shape::Empty | Shape::Text | Shape::Prose)
}

fn has_digits(profile: &Profile, min_digits: usize) -> bool {
    let has_enough = |value: &str| value.bytes().filter(u8::is_ascii_digit).count() >= min_digits;
    profile.shape == Shape::Empty || !profile.is_time() && profile.any(has_enough)
}

fn is_identifier(profile: &Profile) -> bool {
    profile.shape == Shape::Empty
        || !profile.is_time() && !profile.has_only_common_words() && profile.any(|value| value.len() > 3)
}

/// Accepts common words too, because a weak password can be one.
fn could_be_secret(profile: &Profile) -> bool {
    is_identifier(profile) && !(profile.shape == Shape::Number && profile.any(|value| value.contains('.')))
        || profile.shape == Shape::Text && !profile.is_low_cardinality() && profile.any(|value| value.len() > 5)
}

fn is_long_number(profile: &Profile) -> bool {
    has_digits(profile, 6)
}

fn is_day(profile: &Profile) -> bool {
    profile.is_time() || has_digits(profile, 1) && profile.shape != Shape::Flag
}

fn is_amount(profile: &Profile) -> bool {
    profile.shape != Shape::Flag && has_digits(profile, 1)
}

const SCRAMBLE: &str = "format_preserving";
/// The second rule is for key columns, whose values must stay distinct.
const REPLACE: &[&str] = &["prose", SCRAMBLE];

pub static SECRET: Category = Category {
    terms: "password* passwd* passphrase* passcode pwd pw pwhash pswd pswrd psw pass passwort* kennwort* kwhash \
            motdepasse* mdp contrasena* senha wachtwoord* haslo losenord parolachiave paroladordine secret secrets \
            geheim* secreto segreto token tokens jwt apikey* accesskey* privatekey* secretkey* signingkey \
            encryptionkey licensekey sessionkey sessionid sessiontoken authkey authcode activationkey activationcode \
            verificationcode resetkey resetcode accesscode credential* salt pin pincode otp otpseed totp totpkey \
            twofatotpkey recoverycode* backupcode* securityanswer* secretanswer cookie cvv cvc connectionstring* \
            noncekey loggedinkey palavrapasse losen adgangskode passord salasana heslo passw passwrd pword pwrd \
            pwdhash passhash pwsalt pwdsalt pwenc userpw userpwd usrpwd kennw pwort zugangscode zugangsdaten \
            geheimzahl geheimnis sicherheitsantwort sicherheitscode freischaltcode aktivierungscode motpasse \
            codesecret codeacces codepin digicode jeton reponsesecrete claveacceso clavesecreta codigoacceso \
            codigosecreto respuestasecreta codiceaccesso codicesegreto rispostasegreta chiaveapi wachtw toegangscode \
            beveiligingscode geheimevraag geheimantwoord accesstoken* refreshtoken* authtoken* apitoken* resettoken* \
            idtoken bearer clientsecret* apisecret* appsecret appkey masterkey sharedkey sshkey privkey wpakey wifikey \
            psk presharedkey wlankey wepkey snmpcommunity \
            hmackey licencekey streamkey pushtoken devicetoken otpsecret totpsecret mfasecret mfaseed totpseed mfakey \
            mfacode otpcode otpkey smscode onetimecode magiclink resetlink resethash rememberme confirmationkey \
            unlockcode doorcode alarmcode gatecode entrycode lockcode keysafe keycode safecode pinhash pinblock pinno \
            pinnumber securitycode securityword memorableword memorableinfo secanswer secans challengeanswer \
            recoverykey recoveryphrase seedphrase bcrypt",
    person_terms: "clave tok tkn verifier creds sessid ww mfa answerhash psk puk kw",
    ..category("passwords, keys or tokens", Always, could_be_secret, &["hash", SCRAMBLE])
};
pub static EMAIL: Category = Category {
    terms: "email* emails mail emailaddr* mailaddress* mailadres* courriel* correo* mel eml emladdr epost \
            postaelettronica pec mailadr mailaddr emailid emial emal mailto replyto adressemail adrmail correu",
    ..category(
        "email addresses",
        Always,
        |profile| has_words(profile) && (profile.shape == Shape::Empty || profile.any(|value| value.contains('@'))),
        &[
            r#"{"policy": "email", "domain": "reserved"}"#,
            r#"{"policy": "email", "domain": "example.com"}"#,
            r#"{"policy": "email", "domain": "keep"}"#,
        ],
    )
};
pub static IP: Category = Category {
    terms: "ip ips ipv4 ipv6 ipaddr* ipadres* adresseip direccionip remoteaddr* clientaddr* clientip remoteip sourceip \
            srcip userip loginip lastip forwardedfor xforwardedfor ipnr ipnummer indirizzoip",
    person_terms: "xff",
    ..category("IP addresses", Always, |profile| has_digits(profile, 4), &["ip_address"])
};
pub static MAC: Category = Category {
    terms: "mac macaddr* macadres* bssid hwaddr*",
    ..category("hardware addresses", Contextual, is_identifier, &["mac_address"])
};
pub static PHONE: Category = Category {
    terms: "phone* telephone* tel telno telnr telnum phn ph phno hph wph mobile* mob cell cellphone* fax telefax \
            msisdn telefon* telefoon* handy* rufnummer* rufnr festnetz mobil mobiel portable gsm movil celular \
            cellulare tfno tlf telf telemovel whatsapp pager telefone* telefono* komorka puhelin* beeper phon phne \
            fone phonenum phnum phnno phnbr phnr telnumber telnummer telnbr teleph telef tele tlfn tlfno telfno tlph \
            telpriv telgesch telprivat telmob telmobil telfix telfixe telport teldom telpro telbur telcasa teluff \
            hometel worktel daytel evetel mobtel mobno mobnr mobnum mobph cellno cellnum cellph cellular landline* \
            faxno faxnr faxnum faxnummer callerid callingnumber callednumber callbacknumber contactno contactnumber \
            contactnum smsnumber smsno durchwahl mobilnr mobilnummer* mobilfunk* funknummer festnetznummer natel \
            notfallnummer numtel notel numerotel numportable telecopie moviles nummovil numcell telefonino recapitotel \
            mobielnr mobielnummer gsmnr gsmnummer noodnummer vastnummer",
    person_terms: "mbl mobl mov movl cel cellul fixe fijo fisso ani dnis anumber bnumber caller callee dialled \
                   dialed ddi rufn tfn",
    ..category("phone numbers", Locating, is_long_number, &["phone"])
};
pub static CARD: Category = Category {
    terms: "creditcard* cardnumber* cardnum cardno cardnr card cc ccn ccnum ccnumber pan debitcard* kreditkarte* \
            kartennummer* cartebancaire* numerocarte* numcarte tarjeta* cartadicredito ccno ccnbr cardnbr cardpan \
            kartennr nocarte numcb numtarjeta numerotarjeta numerocarta kaartnummer",
    ..category("payment card numbers", Always, |profile| has_digits(profile, 12), &["credit_card"])
};
pub static IBAN: Category = Category {
    terms: "iban ibannr ibanno ibancode ibannummer codiceiban",
    ..category("IBANs", Always, is_identifier, &["iban"])
};
pub static SSN: Category = Category {
    terms: "ssn ssno ssnbr ssnum socialsecurity* socsec",
    ..category("US Social Security numbers", Identity, is_long_number, &["us_ssn"])
};
pub static SIN: Category = Category {
    terms: "sin socialinsurance*",
    ..category("Canadian Social Insurance Numbers", Identity, is_long_number, &["ca_sin"])
};
pub static NINO: Category = Category {
    terms: "nino ninumber nationalinsurance* ninum natins natinsno ninbr",
    ..category("UK National Insurance numbers", Identity, is_long_number, &["uk_nino"])
};
pub static NIF: Category =
    Category { terms: "nif dni nie", ..category("Spanish tax numbers", Always, is_long_number, &["es_nif"]) };
pub static NIR: Category = Category {
    terms: "nir numsecu numerosecu* securitesociale* secu nosecu noss numss nsecu",
    ..category("French social security numbers", Identity, is_long_number, &["fr_nir"])
};
pub static FISCAL_CODE: Category = Category {
    terms: "codicefiscale* codfisc* fiscalcode* cfiscale codfis cfisc",
    ..category("Italian fiscal codes", Always, is_identifier, &["it_fiscal_code"])
};
pub static IDENTIFIER: Category = Category {
    terms: "passport* nationalid* nationalnumber taxid* taxnumber* taxno tin idcard* idnumber identitynumber \
            driverslicense* driverlicense* drivinglicence* licenseplate* numberplate* accountnumber* accountno acctno \
            acctnum acctnbr bankaccount* mrn medicalrecord* nhsnumber nhsno policynumber policyno insurancenumber \
            advertisingid idfa gaid reisepass* ausweis* steuernummer* steuerid steuernr sozialversicherung* svnr rvnr \
            versichertennummer* kontonummer* kontonr fuhrerschein* fuehrerschein* passeport* numerocompte* rib \
            pasaporte* numerocuenta* seguridadsocial* nuss cpf curp bsn sofinr sofinummer burgerservicenummer* \
            rekeningnummer* rekeningnr paspoort* passaporto personnummer pesel aadhaar ahv pps personnr fodselsnummer \
            cpr cprnr hetu rodnecislo niss nip utentenumber dowod* cartaocidadao numerosecurite* tesserasanitaria* \
            patente rijbewijs* rijksregister* natid natidno nationalidentity identitycard identitydocument iddocument \
            iddoc idcardno govid governmentid personalnumber residencepermit workpermit visanumber visano greencard \
            aliennumber taxref taxreference taxfilenumber itin ppsn nric hkid drivinglicense* driverslicence* \
            driverlicence* drvlic drivlic dlnumber dlnum dlno licenceplate* nhsnum nhsnbr chinumber hospitalnumber \
            hospitalno medicare medicaid healthcard healthinsurancenumber ehic insuranceno bankacct bankacc bankacno \
            banknumber bankdetails bban accountnum accountnbr acctnumber accnumber ppno ppnum pptno passno passnr \
            passnummer persoausweis steueridnr steueridentifikationsnummer svnummer sozversnr \
            rentenversicherungsnummer rvnummer kvnr kvnummer krankenversichertennummer krankenversicherungsnummer \
            versichertennr ahvnr ahvnummer aufenthaltstitel* ktonr bankverb* bankkonto* numcni carteidentite \
            pieceidentite titresejour titredesejour cartesejour cartevitale numfiscal numerofiscal permisconduire \
            permisdeconduire numpermis nopermis numcompte nocompte comptebancaire numallocataire numcaf numafiliacion \
            segsocial numsegsocial tarjetasanitaria cedula carnetconducir permisoconducir documentoidentidad \
            docidentidad numcuenta cuentabancaria cuentacorriente ctabanco clabe cuil cuit cartaidentita \
            cartadidentita documentoidentita permessosoggiorno permessodisoggiorno contocorrente numeroconto tesssan \
            bankrekening* banknr reknr gironummer identiteitsbewijs* identiteitskaart idkaart legitimatie* \
            verblijfsdocument vreemdelingennummer insz bsnnr bsnnummer onderwijsnummer",
    person_terms: "expyymm expmmyy cardexpiry cardexp ccexp ccexpiry numalloc ccl cardl panl ssnl cclast cardlast cardsuffix \
                   geraetenr zaehlernr zaehlernummer meterserial meternumber licensenumber licencenumber licenseno licno plate vin routingnumber* sortcode imei imsi iccid \
                   deviceid udid fingerprint lastfour last npi dea memberid membernumber memberno badge kennzeichen \
                   kenteken* chassis* immatriculation* matricule matricula matricola targa personalnummer* personalnr \
                   persnr kundennummer* kundennr kdnr klantnummer* klantnr polisnr polisnummer versicherungsnummer* \
                   kto konto vrm regno acc acct dln dl lic licence license licnum licnbr permitno permitnumber visa \
                   brp ppt pport natno idno idnum idnr taxnum upn uln chi nhi nhs hcn mbi hicn medrec chartno \
                   chartnumber patientnumber studentnumber employeenumber staffnumber payrollno payrollnumber badgeno \
                   badgenumber membershipno membershipnumber loyaltyno loyaltynumber loyaltycard frequentflyer \
                   librarycard carduid rfid nfc keyfob microchip chipno chipnumber chipnr transponder accno accnum \
                   accnbr acno bsb aba polno polnum polnbr policyref vehiclereg vehicleregistration vehicleplate \
                   vehiclevin vehreg carreg regplate regmark regnum regnumber registrationnumber registrationno \
                   plateno platenumber vrn meid simno simnumber simserial androidid deviceserial devicefingerprint \
                   mpan mprn uprn gmcnumber pnc prisonnumber dbsnumber dbsno mitgliedsnummer matrikelnummer matrikelnr \
                   matrikel patientennummer versnr vsnr policennummer steuernum idnummer kfzkennzeichen kfzkz kfz \
                   amtlkennzeichen fahrgestell* fahrzeugkennzeichen mandatsreferenz zaehlernummer zahlernummer \
                   zaehlpunkt zahlpunkt immat plaque numadherent noadherent numassure numpolice nopolice numlicence \
                   permis ine rum pdl numsocio numpoliza nhc cip sip bastidor placa cups ccc carnet rut tessera \
                   numtessera telaio numpolizza cf pdr lidnummer personeelsnummer personeelsnr patientnummer \
                   leerlingnummer studentnummer pasnummer pasnr nummerplaat utr cni nss trackno \
                   trackingno trackingnumber trackingcode sendungsnummer",
    ..category(
        "identity, account or device numbers",
        Always,
        |profile| is_identifier(profile) && has_digits(profile, 2),
        &[SCRAMBLE, "uuid"],
    )
};
pub static BIRTH_DATE: Category = Category {
    terms: "birthdate* birthday* dateofbirth* birth birthyear yearofbirth yob dob bday bdate bdt born birthdt brth \
            brthdt geburtsdatum* geburtstag* geburtsjahr* gebdatum gebdat gebdtm geb geboren geboorte* datenaissance* \
            datedenaissance* naissance naiss ddn nele fechanacimiento* fechadenacimiento* nacimiento fechanac fnac \
            nac nascita natoil nato nascimento urodzenia nasc dtnasc dtnaiss fodelse* fodd fodselsdato* narozeni \
            birthdte birthdat birthyr birthmonth bornon dateborn datebirth dtbirth dtob dobdt dobdate bthdt bthdte \
            brthdte brthdate birdt bdte byear gebdt gebtag gebjahr gebj gdatum geburt geburtsdat geborenam datnais \
            datenais datenaiss datnaiss dtnais nais dnais dnaiss neele anneenaissance fecnac fchnac fechnac fnacim \
            fnacimiento nacim fecnacim nacido cumpleanos anonacimiento datanascita* datadinascita* datanasc dtnascita \
            dnascita datnas dtnas annonascita natail compleanno gebjaar gebdatm verjaardag jahrgang*",
    person_terms: "jg",
    ..category(
        "birth dates",
        Identity,
        is_day,
        &[
            r#"{"policy": "date_shift", "days": 180, "direction": "earlier"}"#,
            r#"{"policy": "date_shift", "days": 180, "direction": "earlier", "unique": true}"#,
        ],
    )
};
pub static DEATH_DATE: Category = Category {
    terms: "dateofdeath deathdate death dod died deceased sterbedatum* todesdatum* verstorben deces defuncion \
            fallecimiento decesso overlijden* overleden deathdt dtdeath diedon deceasedon todestag sterbetag sterbedat \
            datedeces dtdeces decede fallecido fechadefuncion fdefuncion datamorte datadecesso deceduto sterfdatum \
            ovldatum datovl",
    ..category(
        "dates of death",
        Identity,
        |profile| profile.shape != Shape::Flag && is_day(profile),
        &[r#"{"policy": "date_shift", "days": 180, "direction": "later"}"#],
    )
};
pub static USERNAME: Category = Category {
    terms: "username* login loginname* logon logonid signon sgnon uname usrnm nickname* nicename nick screenname* \
            benutzername* nutzername* anmeldename* gebruikersnaam* inlognaam nombreusuario* nomutilisateur* nomeutente \
            createdby updatedby modifiedby changedby editedby deletedby approvedby enteredby crtby updby chgby modby \
            whodunnit ernam aenam usnam usrname usernm userlogin loginid logonname signin signinname samaccountname userprincipalname \
            netid ldapuid aduser winuser osuser dbuser gamertag benutzerkennung benutzerkonto loginkennung \
            nutzerkennung nomdutilisateur nombredeusuario inlog loginnaam addedby amendedby assignedby authorisedby \
            authorizedby bookedby cancelledby checkedby closedby completedby handledby insertedby issuedby loggedby \
            openedby postedby processedby raisedby receivedby recordedby reportedby requestedby resolvedby reviewedby \
            signedby submittedby uploadedby verifiedby createuser updateuser crtusr crtuser updusr upduser chgusr \
            chguser moduser lastuser erstelltvon erfasstvon angelegtvon geaendertvon geandertvon bearbeitetvon \
            erfasser creepar modifiepar saisipar validepar creadopor modificadopor usuarioalta usuariomod creatoda \
            modificatoda inseritoda utenteins utentemod aangemaaktdoor gewijzigddoor ingevoerddoor",
    person_terms: "user usr handle alias aliases identifiant pseudo usuario utente utenza kennung benutzer usu \
                   usuar util utilisateur gebruiker nutzer opr initials init inits handzeichen paraaf trigramme apodo skype \
                   discord telegram",
    // Every column gets the same rule, whatever its width and keys, so that a login is masked the same way everywhere.
    ..category("user names", Always, has_words, &[SCRAMBLE])
};
pub static FIRST_NAME: Category = Category {
    terms: "firstname* givenname* forename* middlename* fname fnm firstnm frstnm mname midnm preferredname vorname* \
            rufname prenom* primernombre nombredepila voornaam* voornamen roepnaam primeironome imie fornamn fornavn* \
            tilltalsnamn jmeno etunimi vorn vname christianname* firstn frstname fstname fstnm frstnme fnam fnme \
            forenm fornm givenm gvnnm midname mdlnm middleinitial knownas prefname vornam vnam vorna zweitname \
            taufname prenm prnom nombrepila segundonombre nomeproprio nomebattesimo voorletter* voorl voorn vnaam \
            doopnaam doopnamen \
                   imiona inicjaly iniciales iniziali initialen",
    person_terms: "first given middle nombre nome fn fore forname frst mi",
    ..category("first names", Identity, has_words, &["first_name"])
};
pub static LAST_NAME: Category = Category {
    terms: "lastname* surname* familyname* maidenname* maiden lname lnm lastnm lstnm nachname* familienname* \
            geburtsname* gebname zuname nomdefamille* nomfamille* nomdenaissance nomusage patronyme apellido* cognome* \
            cogn sobrenome apelido achternaam* achternm meisjesnaam nazwisko efternamn efternavn* etternavn* prijmeni \
            sukunimi nachn nname lastn lstname lstnme lnam lnme surnm surn srname famname famnm birthname marriedname \
            nachnam nnam famnam maedchenname madchenname ledigname nomnaissance nomnaiss nomjeunefille nomdejeunefille \
            nommarital nomepouse nompatronymique nomdusage apell apel apelli primerapellido segundoapellido cognom \
            achtern anaam familienaam geslachtsnaam geboortenaam tussenvoegsel* voorvoegsel tussenv",
    person_terms: "last family nom ape",
    ..category("last names", Identity, has_words, &["last_name"])
};
pub static FULL_NAME: Category = Category {
    terms: "fullname* realname* legalname* contactname* cardholder* accountholder* nameoncard emergencycontact \
            nextofkin ansprechpartner* kontoinhaber* nomcomplet* nombrecompleto* nominativo fullnm persname personname \
            contactperson contactpersoon kontaktperson notfallkontakt ansprechp ansprechperson acctholder holdername \
            payeename payername signedname billingname shippingname deliveryname nokname kinname careof attentionof \
            vollername vollstaendigername vollstandigername kundenname karteninhaber* nomprenom* prenomnom nometprenom \
            personneaprevenir contacturgence nombreapellidos nombreyapellidos apellidosnombre apenom nomape \
            personacontacto personadecontacto contactoemergencia nomecognome cognomenome nomecompleto nominativi \
            volledigenaam tenaamstelling* rekeninghouder* noodcontact",
    person_terms: "name names nm naam displayname spouse nok attn titular titulaire namn navn nominee nam nme nomb fao \
                   guarantor cosigner signatory witness mother father husband wife ehegatte ehepartner buerge burge \
                   conjoint garant conyuge avalista fiador coniuge intestatario echtgenoot",
    ..category("people's names", Identity, |profile| has_words(profile) && !profile.has_companies(), &["full_name"])
};
pub static POSTAL_CODE: Category = Category {
    terms: "postalcode* postcode* zipcode* zip zp postal postcd pcode plz postleitzahl* codepostal* codigopostal* cep \
            kodpocztowy postnr postnummer psc postinumero pstcd pstcode postcde zipcd eircode codpostal codpost \
            cpostal cpos cdpost codepost cdpostal postleitz",
    person_terms: "cp cap pc pcd",
    ..category(
        "postal codes",
        Locating,
        |profile| has_digits(profile, 2) && profile.at_least_percent(50, |value| value.len() >= 4),
        &[r#"{"policy": "place", "part": "postal_code"}"#],
    )
};
pub static CITY: Category = Category {
    terms: "city cty town locality suburb village birthplace* placeofbirth* stadt ort wohnort* geburtsort* ville \
            commune lieunaissance ciudad localidad municipio poblacion citta comune cidade woonplaats* plaats \
            geboorteplaats miasto miejscowosc localidade postort stad mesto posttown hometown birthtown birthcity \
            cityofbirth townofbirth gebort ortsteil wohnsitz lieunais lieunaiss lieudenaissance villenaissance \
            localite lugarnacimiento lugardenacimiento lugarnac poblac pobl luogonascita luogodinascita comunenascita \
            localita frazione woonpl gebplaats natoa nataa bornin geborenin geborente nacidoen nacidaen nascidoem",
    person_terms: "wpl location residence",
    ..category("the towns of addresses", Locating, has_words, &[r#"{"policy": "place", "part": "town"}"#])
};
pub static REGION: Category = Category {
    terms: "province county stateprovince billingstate shippingstate homestate bundesland provincia provincie",
    ..category("the regions of addresses", Contextual, has_words, &[r#"{"policy": "place", "part": "region"}"#])
};
/// Ambiguous words that mean a region only next to the other columns of an address.
pub const REGION_OR_STATUS: &str = "state st region district departement estado prov";
pub static STREET: Category = Category {
    terms: "address* addr adr street* addressline* addrline* adres* anschrift* strasse* straat* rue voie direccion* \
            domicilio* calle indirizzo residenza endereco morada ulica gatuadress* adress* gata ulice osoite addrln \
            adrs addrs adrl adrline domic domicile wohnadresse lieudit complementadresse direcc indir indiriz",
    person_terms: "str via ad",
    ..category(
        "street addresses",
        Locating,
        |profile| {
            has_words(profile)
                && !profile.is_lower_codes()
                && !(profile.non_empty > 0 && profile.all(|value| value.contains(':') && !value.contains(' ')))
        },
        &["street_address"],
    )
};
pub static HOUSE_NUMBER: Category = Category {
    terms: "housenumber* houseno streetnumber streetno hausnummer* hausnr hsnr huisnummer* huisnr civico housenum \
            housenbr hseno flatno flatnumber doorno hausnum numvoie numerovoie numrue numerocivico numcivico huisnum \
            huisletter hnr hno hsno",
    person_terms: "apt apartment house flat nrlok nrlokalu nrdomu nrmieszkania husnr husnummer toevoeging",
    ..category("house numbers", Locating, |profile| has_digits(profile, 1), &[SCRAMBLE])
};
pub static LATITUDE: Category = Category {
    terms: "lat latitude* breitengrad* geobreite breedtegraad latitud latitudine",
    ..category("latitudes", Contextual, is_amount, &[r#"{"policy": "noise", "amount": 0.1, "min": -90, "max": 90}"#])
};
pub static LONGITUDE: Category = Category {
    terms: "lon lng longitude* langengrad* laengengrad* lengtegraad longitud longitudine",
    ..category("longitudes", Contextual, is_amount, &[r#"{"policy": "noise", "amount": 0.1, "min": -180, "max": 180}"#])
};
pub static COORDINATES: Category = Category {
    terms: "coordinates coords coord latlon latlng latlong geo geolocation* gps geohash easting northing rechtswert \
            hochwert koordinaten coordonnees coordenadas",
    ..category("coordinates", Contextual, |profile| profile.shape != Shape::Flag, &["noise", "set_null", SCRAMBLE])
};
pub static PAY: Category = Category {
    terms: "salary* salaries wage wages netpay grosspay basepay hourlyrate payrate creditscore gehalt* lohn* salaire* \
            salario* sueldo* salaris* stipendio retribuzione vencimento* ordenado wynagrodzenie* pensja manadslon* \
            stundenlohn* stundensatz* tauxhoraire salry slry annualpay takehome takehomepay totalpay taxablepay \
            weeklypay monthlypay hourlypay basicpay sickpay holidaypay overtimepay netincome grossincome annualincome \
            monthlyincome householdincome creditrating besoldung* bruttoverdienst nettoverdienst jahresverdienst \
            nettoeinkommen haushaltseinkommen netapayer netimposable brutimposable quotientfamilial revenufiscal \
            retribucion* remuneracion* basecotizacion retribuz* stipendi bruttoloon brutoloon nettoloon maandloon \
            jaarloon",
    person_terms: "efc curbal currentbalance availablebalance crscore credscore estate inheritance capacityband ress \
                   income* pay earnings compensation bonus pension networth hrrt sal fico einkommen* monatsbrutto \
                   jahresbrutto bonitaet bonitat schufa revenu* remuneration ingresos renta renda inkomen* loon uurloon \
                   reddito isee ral rendimento* dochod* inkomst* earning earns remun stipend emolument* severance \
                   garnish* alimony maintenancepay childsupport annuity superannuation dayrate hrrate hrlyrate hrlyrt \
                   payrt ytdgross ytdnet ytdpay ytdtax taxpaid ote wealth savings assets debts indebtedness \
                   affordability creditlimit riskscore benefitamount slr verdienst entgelt verguetung vergutung \
                   bezuege bezuge abfindung tantieme unterhalt pfaendung* pfandung* vermoegen vermogen schulden \
                   nettoek einkuenfte einkunfte bruttobezug auszahlungsbetrag kreditlimit remu indemnite ressources \
                   patrimoine rfr qf saisiearret pensionalimentaire endettement nomina irpf embargo patrimonio \
                   finiquito haberes liquido paga compenso pensione tfr redditi pignoramento irpef superminimo \
                   jaarinkomen toetsingsinkomen uitkering pensioen vakantiegeld loonbeslag loonheffing alimentatie",
    ..category("what people earn or own", Contextual, is_amount, &["noise"])
};
pub static MEASURE: Category = Category {
    person_terms: "age bmi bloodpressure heartrate alter edad leeftijd eta ageyears ageyrs ageat bodyweight bodyheight \
                   bodyfat bodymass weightkg heightcm wtkg htcm birthweight waist hipcm chestcm inseam shoesize pulse \
                   systolic diastolic bpsys bpdia sysbp diabp sbp dbp bp spo glucose bloodsugar cholesterol hba ldl \
                   hdl creatinine haemoglobin hemoglobin bodytemp resprate restinghr vomax gestation iq lebensalter \
                   koerpergroesse korpergrosse koerpergewicht korpergewicht koerperfett korperfett blutdruck* \
                   blutzucker* puls schuhgroesse schuhgrosse imc pointure pouls glycemie tensionarterielle estatura \
                   talla pulso glucosa glucemia presionarterial statura pressione glicemia bloeddruk* hartslag \
                   lichaamslengte lichaamsgewicht schoenmaat massagrassa massamagra grasacorporal massegrasse \
                   vetpercentage \
                   wiek wzrost idade alder finalgrade examscore testscore",
    ..category("people's ages or measurements", Contextual, is_amount, &["noise"])
};
pub static TRAIT: Category = Category {
    terms: "gender sex ethnic* religio* sexualorientation* disabilit* diagnos* bloodtype bloodgroup marital* \
            nationalit* citizenship* geschlecht* konfession* staatsangehorigkeit* staatsangehoerigkeit* familienstand* \
            behinder* sexe nacionalidad* sexo sesso geslacht cittadinanza plec wyznanie obywatelstwo narodowosc \
            nacionalidade nazionalita nationaliteit medborgarskap sexuality genderidentity sexatbirth racial bloodgrp \
            bloodtyp blutgruppe* groupesanguin gruposanguineo grupposanguigno bloedgroep* civilstatus maritalstatus \
            tradeunion unionmember* unionmembership politicalparty politicalaffiliation criminalrecord \
            immigrationstatus staatsbuergerschaft staatsburgerschaft staatsang zivilstand etnia etnicidad etniciteit \
            etnisch* ethnie ethnisch* confesion godsdienst* levensovertuiging geaardheid orientacionsexual \
            orientamentosessuale orientationsexuelle",
    person_terms: "race rc rlg relg eth ethn gndr dx icd disease* illness* disabled handicap* allerg* medication* \
                   medicine med meds drug treatment symptom* hiv pregnan* smok* tobacco alcohol* diet dietary vetind jobtitle occupation profession visatyp gpa veteran \
                   criminal* convict* felony politic* party union orientation lgbt* transgender pronoun pronouns \
                   citizen immigration refugee caste indigenous salutation honorific blood abo mental* psych* kirche* \
                   kist gdb raucher* schwanger* krank* gewerkschaft* vorstraf* anrede pflegegrad civilite \
                   situationfamiliale etatcivil syndic* rqth maladie* fumeur casier genero estadocivil discapacidad* \
                   minusv* sindica* penales enfermedad* alergi* fumador statocivile invalidita cittad dieta patologi* \
                   burgerlijkestaat rookt roker geloof aanhef ziekte* kon konf nat natl herkunft famstand stancywilny \
                   niepelnospraw* deficiencia* fack civilstand schwerbeh* vegan vegetarian wheelchair sen disab dsa \
                   bes injury injuries lesion* blessure* verletzung* letsel condition conditions pathologie* \
                   affection dolencia aandoening* countryoforigin origincountry countryofbirth birthcountry \
                   herkunftsland geburtsland paysorigine paysnaissance paisorig* paisnacimiento geboorteland sind sx \
                   gend gdr sexcd gesch geschl gsl mf marst marstat mstat mstatus marstatus married divorced widowed \
                   civstat relig reli faith creed belief church parish worship baptised baptized baptism ethnicity \
                   ethgrp ethcd heritage tribe tribal bame hispanic skincolour skincolor mothertongue \
                   firstlanguage homelanguage nativelanguage eal natlty natnl ntlty cob birthctry residency \
                   residencystatus visastatus visatype righttowork asylum migrant settledstatus health medical medic \
                   medhist medcond clinical diag dsm snomed icpc comorbid* morbidity ailment disorder syndrome \
                   impair* sickness sick infection infectious prognosis therapy dose dosage vaccin* immuni* covid \
                   diabet* asthma* epilep* cancer dementia autis* adhd asd dyslex* cardiac hepatitis anaphyla* epipen \
                   intoleran* gluten coeliac celiac lactose halal kosher mealpref mealpreference foodpref specialmeal \
                   specialdiet specialneeds accessneeds supportneeds additionalneeds learningneeds careneeds \
                   carelevel reasonableadjustment mobility deaf blind hearingaid visuallyimpaired incontinen* ehcp \
                   iep senstatus sencode fsm freemeals freeschoolmeals pupilpremium lookedafter incare fostered \
                   adopted safeguard* childprotection vulnerab* atrisk abuse selfharm suicid* addict* substance \
                   drinker drinking nicotine vaper maternity contracept* fertility menopaus* organdonor dnar dnacpr \
                   rhesus genotype genetic bodypart occhealth fitnote fittowork welfare universalcredit hardship \
                   homeless* bankrupt* insolven* ccj offence offense offences offenses convs penaltypoints arrest \
                   arrests custody prison dbs crb misconduct grievance pep votingintention voteintent affiliation \
                   unionised unionized uniondues unionfee military armedforces glaube religionszug* kirchensteuer* \
                   kirchenmitglied famst fstand verheiratet nation staatsangeh migrationshintergrund muttersprache \
                   aufenthaltsstatus fluechtling* fluchtling* gesundheit* erkrankung* vorerkrank* befund* medikament* \
                   medikation* therapie* impf* unvertraeglich* unvertraglich* ernaehrung ernahrung kostform schonkost \
                   diaet diat pflegestufe schwbh schwb merkzeichen rollstuhl* gehhilfe demenz* sucht mutterschutz \
                   arbeitsunfaehig* arbeitsunfahig* foerderbedarf* forderbedarf* foerderschwerpunkt forderschwerpunkt \
                   sozialhilfe buergergeld burgergeld insolvenz fuehrungszeugnis fuhrungszeugnis straftat* abmahnung* \
                   parteizugehoerigkeit parteizugehorigkeit betriebsrat koerperteil korperteil civ sitfam situfam \
                   sitfamiliale situationmatrimoniale confession culte origineethnique languematernelle sante \
                   medicale antecedent* medicament* grossesse enceinte invalidite inaptitude aptitude incapacite ald \
                   mdph aah pmr gir pai tabac tabagisme alcool* regimealimentaire sansporc tutelle curatelle cmu \
                   boursier refugie condamnation* surendettement siegelesion ecivil estcivil edocivil raza creencia* \
                   credo lenguamaterna salud dolencias padecimiento* medicacion* medicamento* tratamiento vacuna* \
                   embaraz* incapacidad* invalidez gradodependencia movilidadreducida intolerancia* tabaco adiccion* \
                   nee neae acnee acneae familianumerosa monoparental violenciagenero exclusionsocial refugiado asilo \
                   afiliacionsindical delito* condena statociv stciv razza confessione irc madrelingua salute \
                   malatti* terapia anamnes* gravidanza disabil* handicappato legge categoriaprotetta \
                   categorieprotette intolleranz* fumatore fumo dipendenza infortuni* idoneita sindacat* sindacal* \
                   partito precedentipenali casellario condann* reato rifugiato sostegno burgstaat burgst \
                   burgerlstaat gehuwd herkomst afkomst moedertaal kerk kerkgenootschap gezondheid* medisch* \
                   medicatie* medicijn* beperking* zwanger* dieet* rolstoel* verslav* roken zorgindicatie zorgzwaarte \
                   arbeidsongeschikt* verzuimreden vakbond* strafblad vog veroordel* verblijfsstatus verblijfstitel \
                   statushouder bewindvoering schuldhulp* bijstand disciplinary asyl asylstatus farmaco farmaci \
                   muttersprache* sprachgruppe* beruf metier profesion ocupacion professione mansione beroep functie \
                   profissao vuln cpt hcpcs loinc ndc preflang preferredlanguage spokenlanguage interpreter \
                   motifabs motifabsence absreason absencereason abwesenheitsgrund fehlgrund motivoassenza motivoausencia \
                   equalopportunity regimealim* dependents dependants children householdsize familysize kinderzahl anzahlkinder \
                   personenzahl nbenfants numhijos numfigli aantpers aantalpersonen aantalkinderen gezinsgrootte \
                   urgentiereden uczulen* rozpozn* choroba choroby lek leki ciaza zawod wyksztalcenie doenca* \
                   estadocivil sjukdom* sygdom* education highestdegree",
    ..category(
        "sensitive traits",
        Contextual,
        |profile| profile.shape != Shape::Prose && !profile.is_time(),
        &[r#"{"policy": "shuffle", "nulls": "move"}"#, "shuffle", "set_null"],
    )
};
pub static COMPANY: Category = Category {
    terms: "employer arbeitgeber* employeur empleador werkgever employername datorelavoro datoredilavoro",
    person_terms: "company companyname firma entreprise societe empresa workplace placeofwork arbeitsstelle \
                   lieutravail azienda bedrijf bedrijfsnaam",
    ..category("people's employers", Contextual, has_words, &["company"])
};
pub static URL: Category = Category {
    terms: "avatarurl profileurl photourl linkedin* facebook* twitter* instagram*",
    person_terms: "website homepage url",
    ..category(
        "personal web addresses",
        Contextual,
        |profile| has_words(profile) && profile.most(|value| value.starts_with("http")),
        &["url"],
    )
};
pub static PROSE: Category = Category {
    terms: "note notes comment comments cmt cmnt remark remarks rmk memo message body bio biography feedback freetext \
            notiz notizen bemerkung* anmerkung* kommentar* nachricht freitext commentaire* remarque* observation \
            observations comentario* observaciones nota notas mensaje opmerking* toelichting annotazion* uwagi notatka \
            observacoes obs anteckning* comnt comnts cmts rmks remk rmrk narrative freeform freetxt casenotes bemerk \
            vermerk* kommentare commentaires observ observacion anotacion* apuntes commento commenti osservazioni \
            appunti notitie notities aantekening* bijzonderheden",
    person_terms: "bem opm",
    ..category("free text", Contextual, has_words, REPLACE)
};

pub static EMBEDDED_DATA: Category = unnamed(
    "addresses, numbers or credentials among other text",
    &[r#"{"policy": "text", "common_names": true, "domain": "reserved"}"#],
);
pub static SUSPECT_TEXT: Category = unnamed("text that could be personal", REPLACE);
pub static SUSPECT_CODE: Category = unnamed("codes or numbers that could identify someone", &[SCRAMBLE, "uuid"]);
pub static SUSPECT_AMOUNT: Category = unnamed("numbers that could describe someone", &["noise"]);
pub static SUSPECT_DATE: Category = unnamed("dates that could be birthdays", BIRTH_DATE.rules);
pub static DATE_PART: Category = unnamed("the days or months of birth dates", TRAIT.rules);
pub static SUSPECT_TRAIT: Category = unnamed("codes that could be sensitive traits", TRAIT.rules);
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

/// The categories that can be matched by name. If terms of equal length match, the earlier category wins.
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
