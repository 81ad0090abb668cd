-- Makes the user `grafana`, who can only read the history. Run it with psql, as the user that Tracklane has.
\getenv password HISTORY_READER_PASSWORD
CREATE USER grafana PASSWORD :'password';
GRANT SELECT ON ALL TABLES IN SCHEMA public TO grafana;
ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO grafana;
