migration:
  podAnnotations:
    kubeling.dev/behaviour: exit-code=1 logs="column already exists"
