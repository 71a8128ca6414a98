IF FOUND AND is_inside IS NOT TRUE THEN
    verdict := 'outside';
END IF;
