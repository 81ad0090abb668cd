# Grafana takes these variables from its environment. Without them, only the history's dashboard has no data.
apiVersion: 1
datasources:
  - name: Tracklane history
    uid: tracklane-history
    type: grafana-postgresql-datasource
    url: $HISTORY_HOST
    user: $HISTORY_READER
    jsonData: {database: $HISTORY_DATABASE, sslmode: $HISTORY_SSLMODE, postgresVersion: 1400}
    secureJsonData: {password: $HISTORY_READER_PASSWORD}
