//! Postgres, NATS and S3, private to one test and on loopback only.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};
use tempfile::TempDir;

use super::http::http;
use super::process::{Process, free_port, tool, until};

pub const PASSWORD: &str = "service-password-7f3a";

/// An authority, and a certificate from it for this machine.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(rcgen::DnType::CommonName, "test authority");
        let authority =
            rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap())
                .unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let names = rcgen::CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()])
            .unwrap();
        let certificate = names.signed_by(&key, &authority).unwrap();
        let folder = TempDir::new().unwrap();
        for (name, pem) in [
            ("ca", authority.pem()),
            ("cert", certificate.pem()),
            ("key", key.serialize_pem()),
        ] {
            std::fs::write(folder.path().join(name), pem).unwrap();
        }
        Self(folder)
    }

    /// `ca`, `cert` or `key`.
    pub fn file(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }
}

pub struct Postgres {
    process: Option<Process>,
    folder: TempDir,
    port: u16,
    pub url: String,
}

/// Postgres refuses to run as root.
fn postgres_user() -> Option<User> {
    Uid::effective()
        .is_root()
        .then(|| User::from_name("nobody").unwrap().unwrap())
}

fn give_to_postgres(path: &Path) {
    postgres_user().inspect(|user| {
        std::os::unix::fs::chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw())).unwrap()
    });
}

impl Postgres {
    /// With certificates it takes only TLS connections that give the password.
    pub fn start(tls: Option<&Certificates>) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        give_to_postgres(folder.path());
        let url = format!("postgres://farm:{PASSWORD}@127.0.0.1:{port}/postgres");
        let mut postgres = Self {
            process: None,
            folder,
            port,
            url,
        };
        let password = postgres.write("password", PASSWORD);
        let mut init = postgres.command("initdb");
        init.args([
            "-D",
            "data",
            "-U",
            "farm",
            "-A",
            "password",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
            "--pwfile",
        ]);
        assert_eq!(Process::start(init.arg(password)).wait(), 0);
        let mut settings =
            "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\nfsync = off\n"
                .to_owned();
        if let Some(tls) = tls {
            postgres.write(
                "data/server.crt",
                &std::fs::read_to_string(tls.file("cert")).unwrap(),
            );
            postgres.write(
                "data/server.key",
                &std::fs::read_to_string(tls.file("key")).unwrap(),
            );
            postgres.write(
                "data/pg_hba.conf",
                "hostssl all all 127.0.0.1/32 password\n",
            );
            postgres.url += &format!("?sslmode=verify-full&sslrootcert={}", tls.file("ca"));
            settings += "ssl = on\n";
        }
        postgres.write("data/postgresql.auto.conf", &settings);
        postgres.restart();
        postgres
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600)).unwrap();
        give_to_postgres(&path);
        path
    }

    fn command(&self, program: &str) -> Command {
        let mut command = tool(program);
        command.current_dir(self.folder.path());
        postgres_user().map(|user| command.uid(user.uid.as_raw()).gid(user.gid.as_raw()));
        command
    }

    /// As in a crash: the next start recovers from the log.
    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.stop();
        let mut process = Process::start(self.command("postgres").args([
            "-D",
            "data",
            "-p",
            &self.port.to_string(),
        ]));
        process.last_signal = Signal::SIGQUIT;
        process.until_it_says("ready to accept connections");
        self.process = Some(process);
    }

    pub fn sql(&self, sql: &str) -> String {
        let mut psql = Process::start(tool("psql").args([
            "-XAt",
            "-v",
            "ON_ERROR_STOP=1",
            "-c",
            sql,
            &self.url,
        ]));
        assert_eq!(psql.wait(), 0);
        psql.stdout().trim().to_owned()
    }
}

pub struct Nats {
    process: Option<Process>,
    folder: TempDir,
    arguments: Vec<String>,
    pub url: String,
}

impl Nats {
    /// With certificates it demands TLS and a password. With `logs_messages` its log holds all that passes through it.
    pub fn start(tls: Option<&Certificates>, logs_messages: bool) -> Self {
        let port = free_port().to_string();
        let mut arguments: Vec<String> = ["-js", "-a", "127.0.0.1", "-p", &port]
            .map(Into::into)
            .into();
        let mut url = format!("nats://127.0.0.1:{port}");
        if let Some(tls) = tls {
            let (cert, key) = (tls.file("cert"), tls.file("key"));
            arguments.extend(
                [
                    "--user",
                    "farm",
                    "--pass",
                    PASSWORD,
                    "--tls",
                    "--tlscert",
                    &cert,
                    "--tlskey",
                    &key,
                ]
                .map(Into::into),
            );
            url = format!("tls://farm:{PASSWORD}@127.0.0.1:{port}");
        }
        arguments.extend(logs_messages.then(|| "-V".to_owned()));
        let mut nats = Self {
            process: None,
            folder: TempDir::new().unwrap(),
            arguments,
            url,
        };
        nats.restart();
        nats
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.stop();
        let mut process = Process::start(
            tool("nats-server")
                .args(&self.arguments)
                .arg("-sd")
                .arg(self.folder.path()),
        );
        process.until_it_says("Server is ready");
        self.process = Some(process);
    }

    pub fn restart_empty(&mut self) {
        self.stop();
        self.folder = TempDir::new().unwrap();
        self.restart();
    }

    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().stderr()
    }
}

pub struct S3 {
    process: Option<Process>,
    folder: TempDir,
    address: String,
}

impl S3 {
    pub const URL: &str = "s3://traces/farm";

    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::create_dir_all(folder.path().join("data/traces")).unwrap();
        let mut s3 = Self {
            process: None,
            folder,
            address: format!("127.0.0.1:{}", free_port()),
        };
        s3.restart();
        s3
    }

    pub fn variables(&self) -> [(&str, String); 5] {
        [
            ("AWS_ENDPOINT", format!("http://{}", self.address)),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_REGION", "us-east-1".into()),
            ("AWS_ACCESS_KEY_ID", "farm".into()),
            ("AWS_SECRET_ACCESS_KEY", PASSWORD.into()),
        ]
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.stop();
        let mut minio = tool("minio");
        minio
            .args(["server", "data", "--quiet", "--address", &self.address])
            .current_dir(self.folder.path());
        minio.envs([
            ("MINIO_ROOT_USER", "farm"),
            ("MINIO_ROOT_PASSWORD", PASSWORD),
            ("MINIO_BROWSER", "off"),
            ("MINIO_UPDATE", "off"),
        ]);
        // Its CI mode skips the large buffers that it would set aside.
        self.process = Some(Process::start(
            minio
                .env("MINIO_CI_CD", "1")
                .env("HOME", self.folder.path()),
        ));
        let ready = format!("http://{}/minio/health/cluster", self.address);
        until("S3 is ready", || {
            http(|client| client.get(&ready)).is_some_and(|(status, _)| status == 200)
        });
    }
}
