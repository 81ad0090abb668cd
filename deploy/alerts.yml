# Cameras move between workers, so each rule drops the labels of the one that reports.
groups:
  - name: tracklane
    rules:
      - alert: TracklaneDown
        # Scraping by annotations gives all pods one job, but copies their labels.
        expr: (up{job="tracklane"} or up{app_kubernetes_io_name="tracklane"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics."
          action: Check that Tracklane and its Redis are running.
      - alert: TracklaneMissing
        # A pod that is deleted, or cannot be scheduled, is not a target that could be down.
        expr: absent(tracklane_worker_lag_seconds)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No Tracklane worker gives metrics.
          action: Check that Tracklane is running or its pods are scheduled, and that Prometheus scrapes them.
      - alert: TracklaneStageMissing
        expr: >-
          (absent(tracklane_worker_lag_seconds{stage="decoder"})
          or absent(tracklane_worker_lag_seconds{stage="inference"})
          or absent(tracklane_worker_lag_seconds{stage="tracker"})
          or absent(tracklane_worker_lag_seconds{stage="outputs"}))
          and on () tracklane_worker_lag_seconds
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No worker of the {{ $labels.stage }} stage gives metrics."
          action: Run `tracklane status`. Start a worker of that stage, or have Prometheus scrape the one that runs.
      - alert: TracklaneCameraDown
        expr: max by (job, camera) (tracklane_camera_state{state=~"offline|starting"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.camera }} sends no frames."
          action: Run `tracklane status` for the cause, then check the camera's power, network and password.
      - alert: TracklaneCameraFlapping
        expr: max by (job, camera) (increase(tracklane_camera_reconnects_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.camera }} keeps losing its connection."
          action: Check its cable or radio link, and how many streams it allows at once.
      - alert: TracklanePictureFrozen
        expr: >-
          max by (job, camera) (tracklane_camera_frozen_seconds) > 120
          and on (job, camera) tracklane_camera_state{state=~"online|degraded"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.camera }} has sent the same picture for minutes."
          action: Look at it in the web view. Restart the camera or its recorder, or light the scene if it is black.
      - alert: TracklaneCameraDegraded
        expr: avg_over_time(max by (job, camera) (tracklane_camera_state{state="degraded"})[5m:15s]) > 0.5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.camera }} is detected too rarely to be trusted."
          action: Run `tracklane status`. If the detector is too slow, add inference workers, use a smaller model or set max_fps.
      - alert: TracklaneStudentSuspended
        expr: max by (job, camera) (tracklane_student_suspended) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.camera }} runs on its slower teacher, which its student no longer agrees with."
          action: Check whether the camera was moved. Specialise it again, on footage that includes this scene or light.
      - alert: TracklaneFramesDropped
        expr: >-
          max by (job, camera) (rate(tracklane_frames_dropped_total[5m]))
          > 0.05 * max by (job, camera) (rate(tracklane_frames_published_total[5m]))
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.camera }} loses more than one frame in twenty."
          action: Add decoder workers, or use the camera's smaller stream.
      - alert: TracklaneFallingBehind
        expr: max by (job, stage) (tracklane_worker_lag_seconds) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Work waits over a second for the {{ $labels.stage }} stage."
          action: Add workers of that stage, or remove cameras.
      - alert: TracklaneConsumerLosingData
        expr: max by (job, camera, stream, group) (tracklane_consumer_unread_ratio) > 0.5
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The group {{ $labels.group }} is about to lose {{ $labels.stream }} of {{ $labels.camera }}, or already does."
          action: Restart or speed up its consumer, raise keep_frames or keep_events, or delete the group if nobody uses it.
      - alert: TracklaneOutputFailing
        # Unlike `for`, the average also catches one that works now and then.
        expr: avg_over_time(max by (job, output) (tracklane_output_failing)[5m:15s]) > 0.5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The output {{ $labels.output }} cannot hand results on."
          action: Run `tracklane status` for the cause. Redis keeps the newest results until the output works again.
      - alert: TracklaneHistoryBehind
        expr: max by (job, camera) (tracklane_journal_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The history lacks the last minutes of {{ $labels.camera }}."
          action: Run `tracklane status`. Start an outputs worker, or mend its database.
      - alert: TracklaneHistoryLosingData
        expr: max by (job, camera) (tracklane_journal_fill_ratio) > 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The history is about to lose counts of {{ $labels.camera }}, or already does."
          action: Run `tracklane status`. Start an outputs worker, or mend its database.
