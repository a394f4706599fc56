metadata:
  annotations:
    reviewed: 2025-01-31
spec:
  ttlSecondsAfterFinished: null
  template:
    spec:
      priorityClassName: low
      containers:
        - name: main
          imagePullPolicy: Always
