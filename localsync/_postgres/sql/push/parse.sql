PERFORM {values};
