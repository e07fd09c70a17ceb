load_from:
  - python_module:
      module_name: marketdata_assets.definitions
      attribute: defs
      location_name: marketdata
      # A folder with no modules, so that a resources.py or replay.py of yours cannot shadow ours.
      working_directory: marketdata_assets/templates
