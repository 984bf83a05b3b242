//! Certificate and key files as people save them, and what is said of those that cannot be used.

use std::io::ErrorKind;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sapwood::web::{self, Tls};

use crate::client::Client;
use crate::rig::Rig;
use crate::tls::{Identity, load};

const VERSION_1_CERTIFICATE: &str = "\
-----BEGIN CERTIFICATE-----
MIIBFjCBvQIUMsS26xfWI+E1rMA4LWqs2srvOtMwCgYIKoZIzj0EAwIwDjEMMAoG
A1UEAwwDb2xkMB4XDTI2MTIyNjA4MzIxM1oXDTI2MTIyNzA4MzIxM1owDjEMMAoG
A1UEAwwDb2xkMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEVxBwsW/bAH9np20P
0rc84+h6DR4zub7fRL2fITUrUG4OOtavL3Myqn3uCsl2GAvbwYJVtTJJ8t4ywqKK
DIBUnDAKBggqhkjOPQQDAgNIADBFAiEAzj70qzRKDci1VRLMTA86yVztWi9Ilstm
ZaNBaKQOuUACID3gBBQSzK8v6sw093d6Wp+b+0zgRdolXhTgI5qcCJuf
-----END CERTIFICATE-----
";

/// How many certificates a server sends when it is given these files.
fn served(identity: &Identity, chain: &str, key: &str) -> usize {
    let tls = load(chain, key).unwrap_or_else(|error| panic!("{error}: {chain:?}"));
    let rig = Rig::web(|web| web.tls(tls));
    let mut client = identity.client(rig.connect(), &[]);
    assert_eq!(client.get("/ping").body, "pong");
    let count = client.conn.peer_certificates().unwrap().len();
    drop(client);
    rig.finish();
    count
}

/// Checks for a run of the key's text, as it is or as a list of numbers.
#[track_caller]
fn assert_hides(message: &str, key: &str) {
    for run in key.lines().nth(2).unwrap().as_bytes().chunks_exact(8) {
        let numbers = format!("{run:?}");
        let shown = message.contains(str::from_utf8(run).unwrap())
            || message.contains(numbers.trim_matches(['[', ']']));
        assert!(!shown, "{message}");
    }
}

#[test]
fn files_are_read_as_people_save_them() {
    let identity = Identity::new();
    let ((leaf, key), (intermediate, _)) = (identity.pem(), Identity::new().pem());
    let edits: [fn(&str) -> String; 13] = [
        |text| text.replace('\n', "\n\n"),
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "\r"),
        |text| text.trim_end().to_owned(),
        |text| format!("\u{feff}{text}"),
        |text| format!("Bag Attributes\n    friendlyName: test\n{text}\n\n"),
        |text| text.replace('\n', " \n"),
        |text| text.replace('\n', "\u{a0}\n"),
        |text| text.lines().map(|line| format!("    {line}\n")).collect(),
        |text| text.replace('\n', ""),
        |text| text.replace('\n', " "),
        |text| text.replace('\n', "\\n"),
        |text| format!("PEM=\"{}\"", text.replace('\n', "\\r\\n")),
    ];
    for edit in edits {
        let chain = edit(&leaf) + &edit(&intermediate);
        assert_eq!(served(&identity, &chain, &edit(&key)), 2, "{chain:?}");
        let all = edit(&key) + &chain;
        assert_eq!(served(&identity, &all, &all), 2, "{chain:?}");
    }
    assert_eq!(
        served(&identity, &(leaf + VERSION_1_CERTIFICATE), &key),
        2,
        "old roots are of version 1"
    );
}

#[test]
fn a_bad_file_is_named_with_what_is_wrong_and_is_never_quoted() {
    let ((leaf, key), (other, other_key)) = (Identity::new().pem(), Identity::new().pem());
    let check = |certificate: &[u8], secret: &[u8], expected: &[&str]| {
        let error = load(certificate, secret).unwrap_err();
        let message = error.to_string();
        assert!(
            expected.iter().all(|part| message.contains(part)) && !message.contains('\n'),
            "{message}"
        );
        assert_hides(&format!("{error:?}"), &key);
    };
    let without_line =
        |text: &str, n| text.replace(&format!("{}\n", text.lines().nth(n).unwrap()), "");
    let utf16: Vec<u8> = key.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let old_encryption = "KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n";
    // A P-256 key that is all ones.
    let keytool = format!(
        "-----BEGIN PRIVATE KEY-----\nMEECAQAwEwYHKoZIzj0CAQYIKoZIzj0DAQcEJzAlAgEBBCAB{}AQ==\n-----END PRIVATE KEY-----",
        "AQEB".repeat(10)
    );
    // An Ed448 key, all zeros.
    let ed448 = format!(
        "-----BEGIN PRIVATE KEY-----\nMEcCAQAwBQYDK2VxBDsEOQ{}==\n-----END PRIVATE KEY-----",
        "A".repeat(76)
    );

    for (secret, expected) in [
        (
            key.replace("PRIVATE", "ENCRYPTED PRIVATE").into_bytes(),
            "openssl pkey",
        ),
        (
            key.replacen("KEY-----\n", old_encryption, 1).into(),
            "openssl pkey",
        ),
        (
            key.replace("PRIVATE", "OPENSSH PRIVATE").into(),
            "an OpenSSH key",
        ),
        (key.replace("PRIVATE", "PUBLIC").into(), "a public key"),
        (leaf.clone().into(), "it holds a certificate"),
        (Vec::new(), "it is empty"),
        (utf16, "UTF-16"),
        (
            PrivateKeyDer::from_pem_slice(key.as_bytes())
                .unwrap()
                .secret_der()
                .to_vec(),
            "DER",
        ),
        (key.replace('\n', "")[..150].into(), "no END line"),
        (key.replacen("\nM", "\n?", 1).into(), "base64"),
        (keytool.into(), "without its public part"),
        (ed448.into(), "P-256 or P-384"),
        (other_key.into(), "is not that of the first certificate"),
    ] {
        check(leaf.as_bytes(), &secret, &["key.pem", expected]);
    }
    for (certificate, expected) in [
        (key.replace('\n', "").into_bytes(), "it holds a private key"),
        (
            leaf.replace("CERTIFICATE", "CERTIFICATE REQUEST").into(),
            "a certificate request",
        ),
        (
            CertificateDer::from_pem_slice(leaf.as_bytes())
                .unwrap()
                .to_vec(),
            "DER",
        ),
        (VERSION_1_CERTIFICATE.into(), "version 3"),
        (
            [
                leaf.as_bytes(),
                &CertificateDer::from_pem_slice(other.as_bytes()).unwrap(),
            ]
            .concat(),
            "DER",
        ),
        (
            (leaf.clone() + &other.replace("CERTIFICATE", "PKCS7")).into(),
            "PKCS #7",
        ),
        (
            (leaf.clone() + &other.replace("CERTIFICATE", "CERTIFICAT")).into(),
            "an unknown kind",
        ),
        ((leaf.clone() + &other[1..]).into(), "no BEGIN line"),
        (
            (leaf.clone() + &other.replace("-----", "\u{2014}")).into(),
            "no BEGIN line",
        ),
        (
            (leaf.clone() + &other.replacen("E-----", "E----", 1)).into(),
            "damaged",
        ),
        ((leaf[..100].to_owned() + &other).into(), "no END line"),
        (
            (leaf.clone() + &without_line(&other, 0)).into(),
            "no BEGIN line",
        ),
        (
            (leaf.clone() + &without_line(&other, 2)).into(),
            "certificate 2",
        ),
        (
            (leaf.clone() + &other.replace("CERTIFICATE", "TRUSTED CERTIFICATE")).into(),
            "openssl x509",
        ),
    ] {
        check(&certificate, key.as_bytes(), &["cert.pem", expected]);
    }

    let missing = Tls::from_pem_files("absent.pem", "absent.pem").unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::NotFound);
    assert!(
        missing.to_string().starts_with("cannot read absent.pem: "),
        "{missing}"
    );
}

#[test]
fn a_key_is_not_shown_when_given_as_a_path_or_by_debug() {
    let (leaf, key) = Identity::new().pem();
    let base64: String = key.lines().filter(|line| !line.starts_with('-')).collect();
    for contents in [&key, &base64] {
        let message = Tls::from_pem_files(contents, contents)
            .unwrap_err()
            .to_string();
        assert!(message.contains("not its contents"), "{message}");
        assert_hides(&message, &key);
    }

    let builder = web::Server::builder().tls(load(leaf, &key).unwrap());
    assert!(format!("{builder:?}").contains("Tls { .. }"));
}
