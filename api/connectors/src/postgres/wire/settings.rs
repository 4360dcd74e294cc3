//! Where to connect and as whom, from the same variables and files as libpq.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use ripple_engine::{Error, ErrorKind, Result, internal::did_you_mean};

/// libpq's keywords that are understood, each with its variable.
const KEYWORDS: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("service", "PGSERVICE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("channel_binding", "PGCHANNELBINDING"),
];

/// Variables that ask for a protection that is not implemented. Ignoring one would be unsafe.
const REFUSED_VARIABLES: &[&str] = &["PGREQUIREAUTH", "PGREQUIREPEER", "PGREQUIRESSL", "PGSSLCRL", "PGSSLCRLDIR"];

/// Where Debian's and the original builds of PostgreSQL put their sockets.
const SOCKET_FOLDERS: &[&str] = &["/var/run/postgresql", "/tmp"];

/// Values by libpq's keyword.
pub type Keywords = BTreeMap<String, String>;

/// libpq's `sslmode`, from the weakest to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// libpq's `channel_binding`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    Disable,
    Prefer,
    Require,
}

/// All that is needed to connect. It holds the password, so it has no `Debug`.
#[derive(Clone)]
pub struct Settings {
    /// A name, an address, or the folder of a socket.
    pub host: String,
    /// The address to use in place of looking up `host`.
    pub address: Option<String>,
    pub port: u16,
    pub database: String,
    pub user: String,
    pub password: Option<String>,
    pub options: Option<String>,
    pub application: String,
    pub timeout: Option<Duration>,
    pub ssl_mode: SslMode,
    /// The file of trusted certificates, or `system`.
    pub root_certificates: Option<PathBuf>,
    /// The files of the client's certificate and key.
    pub client_certificate: Option<(PathBuf, PathBuf)>,
    pub binding: Binding,
}

impl Settings {
    /// The settings from `given`, then from the service file, and then from the environment.
    pub fn new(given: &Keywords) -> Result<Self> {
        let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
        if let Some(name) = REFUSED_VARIABLES.iter().find(|name| variable(name).is_some()) {
            return Err(invalid(format!("{name} is set, and Ripple cannot enforce it; unset it")));
        }
        let from_environment = KEYWORDS.iter().filter_map(|(key, name)| Some(((*key).to_owned(), variable(name)?)));
        let mut values: Keywords = from_environment.collect();
        let home = env::home_dir().unwrap_or_default();
        if let Some(name) = given.get("service").or(values.get("service")).cloned() {
            let file = variable("PGSERVICEFILE").map_or_else(|| home.join(".pg_service.conf"), PathBuf::from);
            values.extend(service(&file, &name)?);
        }
        values.extend(given.clone());
        Self::parse(&values, &home, variable("USER").or_else(|| variable("LOGNAME")).or_else(|| variable("USERNAME")))
    }

    fn parse(values: &Keywords, home: &Path, login: Option<String>) -> Result<Self> {
        check_keywords(values)?;
        let text = |key: &str| values.get(key).cloned();
        let file = |key: &str, default: &str| {
            text(key).map(PathBuf::from).or_else(|| Some(home.join(default)).filter(|file| file.exists()))
        };
        let port = number(values, "port")?.unwrap_or(5432);
        let has_socket = |folder: &&str| Path::new(&socket_file(folder, port)).exists();
        let default_host = || SOCKET_FOLDERS.iter().copied().find(has_socket).unwrap_or("localhost").to_owned();
        let user = text("user").or(login).ok_or_else(|| invalid("no PostgreSQL user is named; set PGUSER".into()))?;
        let root_certificates = file("sslrootcert", ".postgresql/root.crt");
        let trusts_system = root_certificates.as_deref() == Some(Path::new("system"));
        let modes = [
            ("disable", SslMode::Disable),
            ("allow", SslMode::Allow),
            ("prefer", SslMode::Prefer),
            ("require", SslMode::Require),
            ("verify-ca", SslMode::VerifyCa),
            ("verify-full", SslMode::VerifyFull),
        ];
        let default_mode = if trusts_system { SslMode::VerifyFull } else { SslMode::Prefer };
        let ssl_mode = choice(values, "sslmode", &modes)?.unwrap_or(default_mode);
        if trusts_system && ssl_mode != SslMode::VerifyFull {
            return Err(invalid("PGSSLROOTCERT=system needs PGSSLMODE=verify-full".into()));
        }
        let bindings = [("disable", Binding::Disable), ("prefer", Binding::Prefer), ("require", Binding::Require)];
        let key = text("sslkey").map_or_else(|| home.join(".postgresql/postgresql.key"), PathBuf::from);
        let seconds: u64 = number(values, "connect_timeout")?.unwrap_or(30);
        let mut settings = Self {
            host: text("host").or(text("hostaddr")).unwrap_or_else(default_host),
            address: text("hostaddr"),
            port,
            database: text("dbname").unwrap_or_else(|| user.clone()),
            user,
            password: text("password"),
            options: text("options"),
            application: text("application_name").unwrap_or_else(|| "ripple".into()),
            timeout: (seconds > 0).then(|| Duration::from_secs(seconds)),
            ssl_mode,
            root_certificates,
            client_certificate: file("sslcert", ".postgresql/postgresql.crt").map(|certificate| (certificate, key)),
            binding: choice(values, "channel_binding", &bindings)?.unwrap_or(Binding::Prefer),
        };
        if let (None, Some(file)) = (&settings.password, file("passfile", ".pgpass")) {
            settings.password = read_private(&file).and_then(|lines| settings.password_in(&lines));
        }
        Ok(settings)
    }

    /// The path of the server's socket, if it is not reached by TCP.
    pub fn socket(&self) -> Option<String> {
        (self.host.starts_with('/') && self.address.is_none()).then(|| socket_file(&self.host, self.port))
    }

    /// The server and the database, for messages.
    pub fn place(&self) -> String {
        format!("database `{}` at {}:{}", self.database, self.host, self.port)
    }

    /// The password of the first matching line of a password file.
    fn password_in(&self, lines: &str) -> Option<String> {
        let host = if SOCKET_FOLDERS.contains(&self.host.as_str()) { "localhost" } else { &self.host };
        let port = self.port.to_string();
        let wanted = [host, &port, &self.database, &self.user];
        lines.lines().filter(|line| !line.starts_with('#')).map(password_fields).find_map(|fields| {
            let is_match = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
            fields.into_iter().nth(wanted.len()).filter(|_| is_match)
        })
    }
}

fn socket_file(folder: &str, port: u16) -> String {
    format!("{folder}/.s.PGSQL.{port}")
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Input, message)
}

/// Refuses an unknown keyword, and a connection string in place of a name. No value is shown: it may hold a password.
fn check_keywords(values: &Keywords) -> Result<()> {
    let known = || KEYWORDS.iter().map(|(key, _)| *key);
    for (key, value) in values {
        if !known().any(|known| known == key) {
            return Err(invalid(format!(
                "`{key}` is not a connection setting of Ripple{}",
                did_you_mean(key, known())
            )));
        }
        let is_name = ["host", "hostaddr", "dbname"].contains(&key.as_str());
        if is_name && (value.contains("://") || value.contains('=') || (key != "dbname" && value.contains([',', '@'])))
        {
            return Err(invalid(format!(
                "{} must be one name, not a list or a connection string; \
                 set PGHOST, PGPORT, PGDATABASE, PGUSER and PGPASSWORD separately",
                variable_of(key)
            )));
        }
    }
    Ok(())
}

fn variable_of(key: &str) -> &str {
    KEYWORDS.iter().find(|(known, _)| *known == key).map_or(key, |(_, variable)| variable)
}

fn number<T: std::str::FromStr>(values: &Keywords, key: &str) -> Result<Option<T>> {
    let refuse = |_| invalid(format!("{} must be a whole number in its range", variable_of(key)));
    values.get(key).map(|value| value.trim().parse().map_err(refuse)).transpose()
}

fn choice<T: Copy>(values: &Keywords, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    let Some(value) = values.get(key) else { return Ok(None) };
    let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
    let refuse = || invalid(format!("{} must be one of: {}", variable_of(key), names.join(", ")));
    choices.iter().find(|(name, _)| name == value).map(|(_, choice)| Some(*choice)).ok_or_else(refuse)
}

/// The settings in the section `[name]` of a service file.
fn service(file: &Path, name: &str) -> Result<Keywords> {
    let missing = |why: String| invalid(format!("cannot find the service `{name}` in {}: {why}", file.display()));
    let text = fs::read_to_string(file).map_err(|error| missing(error.to_string()))?;
    let heading = format!("[{name}]");
    let mut lines = text.lines().map(str::trim).skip_while(|line| *line != heading);
    lines.next().ok_or_else(|| missing("it has no such section".into()))?;
    let lines = lines.take_while(|line| !line.starts_with('[')).filter(|line| !line.starts_with('#'));
    Ok(lines.filter_map(|line| line.split_once('=')).map(|(key, value)| (key.trim().into(), value.into())).collect())
}

/// The text of a password file. As in libpq, one that other users can read is not used.
fn read_private(file: &Path) -> Option<String> {
    #[cfg(unix)]
    if std::os::unix::fs::PermissionsExt::mode(&fs::metadata(file).ok()?.permissions()) & 0o077 != 0 {
        return None;
    }
    fs::read_to_string(file).ok()
}

/// Splits a line of a password file at its colons. A backslash escapes the next character.
fn password_fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pairs: &[(&str, &str)]) -> Result<Settings> {
        let all = [("host", "db"), ("user", "ann")].iter().chain(pairs);
        Settings::parse(
            &all.map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            Path::new("none"),
            None,
        )
    }

    #[test]
    fn the_first_matching_line_gives_the_password() {
        let lines = "# db:*:*:ann:comment\ndb:5433:*:ann:port\ndb:5432\ndb:*:ann:*:a\\:b\\\\c\n*:*:*:*:last";
        assert_eq!(parse(&[]).unwrap().password_in(lines).as_deref(), Some("a:b\\c"));
        assert_eq!(parse(&[("dbname", "shop")]).unwrap().password_in(lines).as_deref(), Some("last"));
    }

    #[test]
    fn a_wrong_value_is_not_repeated() {
        for key in ["host", "dbname", "port", "sslmode", "channel_binding"] {
            let message = parse(&[(key, "postgres://ann:secret@db/shop")]).err().unwrap().to_string();
            assert!(message.contains(variable_of(key)) && !message.contains("secret"), "{message}");
        }
    }

    #[test]
    fn the_systems_certificates_need_a_check_of_the_name() {
        assert_eq!(parse(&[("sslrootcert", "system")]).unwrap().ssl_mode, SslMode::VerifyFull);
        assert!(parse(&[("sslrootcert", "system"), ("sslmode", "require")]).is_err());
    }
}
